"""Temperature scaling of the heads, and the gate on what the look before believed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special


class Mixing(NamedTuple):
    """logits_t = scales_t head_t + gates_t logits_(t-1). Each is [T]."""

    scales: np.ndarray
    gates: np.ndarray

    def __call__(self, heads: np.ndarray) -> np.ndarray:
        """What the network makes of its heads' logits [T, N, classes]."""
        logits = heads * self.scales[:, None, None]
        for t in range(1, len(logits)):
            logits[t] += self.gates[t] * logits[t - 1]
        return logits


def _best_weights(terms: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The weights of the likeliest sum of logits [K, N, classes]."""
    start, right = np.eye(len(terms))[0], terms[:, np.arange(len(labels)), labels].sum(1, float)

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.tensordot(weights.astype(np.float32), terms, 1)
        totals = scipy.special.logsumexp(logits, -1, keepdims=True)
        expected = np.einsum("knc,nc->kn", terms, np.exp(logits - totals)).sum(1, float)
        # The pull towards the start keeps the scale finite when no image is wrong.
        loss = totals.sum(dtype=float) - weights @ right + np.square(weights - start).sum()
        return loss, expected - right + 2 * (weights - start)

    bounds = [(0.05, None)] + [(0, None)] * (len(terms) - 1)
    return scipy.optimize.minimize(loss_and_gradient, start, jac=True, bounds=bounds).x


def fit_mixing(heads: np.ndarray, labels: np.ndarray, follows: Sequence[bool]) -> Mixing:
    """Fits logits [T, N, classes] of images that the heads did not train on.

    An iteration that does not follow from the one before keeps a gate of zero.
    """
    mixing = Mixing(np.ones(len(heads), np.float32), np.zeros(len(heads), np.float32))
    for t, own in enumerate(heads):
        if follows[t]:
            terms = np.stack([own, mixing(heads)[t - 1]])
            mixing.scales[t], mixing.gates[t] = _best_weights(terms, labels)
        else:
            (mixing.scales[t],) = _best_weights(own[None], labels)
    return mixing
