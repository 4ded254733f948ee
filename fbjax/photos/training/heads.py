"""A linear head for each iteration: logistic regression on fixed features.

scikit-learn's takes one hard label for each image, so it could not follow the curriculum.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.optimize

from fbjax.classification.losses import Objective, feedback_loss, fine_weights
from fbjax.inference.taxonomy import Taxonomy

_CHUNK = 512  # Images that are in float32 at once, so that memory does not grow with their number.
_OPTIONS = {"maxiter": 300, "ftol": 1e-4}


class Head(NamedTuple):
    """A kernel [features, classes] and a bias [classes]."""

    kernel: Any
    bias: Any

    def __call__(self, features: Any) -> Any:
        """The logits."""
        return features.astype(np.float32) @ self.kernel + self.bias


def objective_at(iteration: int, iterations: int, objective: Objective) -> Objective:
    """What gives this iteration's term of Eq. 6 for logits [1, N, classes].

    The terms share no weights, so each can be minimised alone.
    """
    fine = fine_weights(iterations, objective)[iteration]
    return dataclasses.replace(objective, curriculum=2 * (fine < 1), first_fine_weight=fine)


@functools.partial(jax.jit, static_argnames=("taxonomy", "objective"))
def _loss_and_gradient(
    weights: jax.Array, chunk: Any, mean: Any, spread: Any, taxonomy: Taxonomy, objective: Objective
) -> tuple[jax.Array, jax.Array]:
    features, labels, counted = chunk

    def one_image(logits: jax.Array, label: jax.Array) -> jax.Array:
        return feedback_loss(logits[None, None], label[None], taxonomy, objective)

    def loss(weights: jax.Array) -> jax.Array:
        logits = (features - mean) / spread @ weights[:-1] + weights[-1]
        return jax.vmap(one_image)(logits, labels) @ counted

    return jax.value_and_grad(loss)(weights)


def fit_head(
    features: np.ndarray,
    labels: np.ndarray,
    taxonomy: Taxonomy,
    objective: Objective,
    penalty: float,
    balanced: bool = False,
    handed: tuple[int, float] = (0, 0),
) -> Head:
    """Minimises the summed loss + penalty |W|^2 / 2, by L-BFGS.

    The features [N, features] are centred and scaled to a mean square of 1 first, so one penalty
    suits any backbone. The head that is returned takes them as they are. If `balanced`, the loss
    weighs every class equally.

    Args:
      handed: How many of the last features come from earlier looks, and their share of the summed
        squares. The look's own keep the rest.
    """
    worth = 1 / np.bincount(labels)[labels] if balanced else np.ones(len(labels))
    worth /= worth.mean()
    count, shape = len(labels), (features.shape[1] + 1, len(taxonomy.class_names))
    mean, chunks, squares = features.mean(0, np.float32), [], np.zeros(features.shape[1])
    for start in range(0, count, _CHUNK):
        squares += np.square(features[start : start + _CHUNK] - mean).sum(0)
        rows = np.arange(start, start + _CHUNK)
        padded = np.minimum(rows, count - 1)
        counted = np.float32(worth[padded] * (rows < count))
        chunks.append(jax.device_put((features[padded], labels[padded], counted)))
    own, share = len(mean) - handed[0], handed[1]
    spread = np.full(len(mean), squares[:own].sum() / (1 - share))
    spread[own:] = squares[own:].sum() / (share or 1)
    spread = (np.sqrt(spread / count / own) + 1e-6).astype(np.float32)

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = penalty * np.square(flat).sum() / 2, penalty * flat.reshape(shape)
        weights = jax.device_put(flat.reshape(shape).astype(np.float32))
        for chunk in chunks:
            found = _loss_and_gradient(weights, chunk, mean, spread, taxonomy, objective)
            loss, gradient = loss + float(found[0]), gradient + np.asarray(found[1])
        return loss, gradient.ravel()

    with jax.default_matmul_precision("highest"):  # A line search cannot bear a noisy loss.
        fitted = scipy.optimize.minimize(
            loss_and_gradient,
            np.zeros(shape).ravel(),
            jac=True,
            method="L-BFGS-B",
            options=_OPTIONS,
        )
    weights = fitted.x.reshape(shape).astype(np.float32)
    kernel = weights[:-1] / spread[:, None]
    return Head(kernel, weights[-1] - mean @ kernel)


def cross_validate(
    features: np.ndarray, folds: np.ndarray, fit: Callable[[np.ndarray], Head], held: Iterable[int]
) -> np.ndarray:
    """Logits [N, classes] for the images of these folds, each from a head fitted on the others.

    `fit` takes a mask of the images. The other rows are 0.
    """
    logits = None
    for rows in (folds == fold for fold in held):
        found = fit(~rows)(features[rows])
        logits = np.zeros((len(folds), found.shape[1]), np.float32) if logits is None else logits
        logits[rows] = found
    assert logits is not None
    return logits
