"""Fitting what a model needs to tell an unknown image: a summary of its training features."""

import numpy as np

from fbjax.networks.backbones.familiarity import RATES, Known, likeness

MOST_EXAMPLES = 2048
_CHUNK = 1024


def _unit(features: np.ndarray) -> np.ndarray:
    return features / (np.linalg.norm(features, axis=-1, keepdims=True) + 1e-12)


def _quantiles(scores: np.ndarray) -> np.ndarray:
    """A new score falls under the k-th of n with chance k / (n + 1).

    With few images, a low rate would then turn nothing away. So under the least score, the tail is
    taken to fall off exponentially, as fast as the lowest fifth of the scores do.
    """
    lowest = np.sort(scores)[: max(len(scores) // 5, 3)]
    below = np.maximum(-np.log(RATES * (len(scores) + 1)), 0) * np.mean(lowest[-1] - lowest[:-1])
    rising = 1e-6 * np.arange(-len(RATES), 0)
    return (np.quantile(scores, RATES, method="weibull") - below + rising).astype(np.float32)


def fit_known(
    features: np.ndarray, labels: np.ndarray, unseen: np.ndarray
) -> tuple[Known, np.ndarray]:
    """Also returns each image's familiarity, with itself left out.

    Args:
      features, labels: Of different photos. A copy would make its original look too familiar.
      unseen: Marks those whose features were not trained on. They alone set the quantiles.
    """
    unit, (classes, labels) = _unit(features.astype(np.float32)), np.unique(labels, False, True)
    np.add.at(sums := np.zeros((len(classes), unit.shape[1]), np.float32), labels, unit)
    by_class = np.lexsort((np.random.RandomState(0).rand(len(labels)), labels))
    turn = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    chosen = by_class[np.argsort(turn, kind="stable")[:MOST_EXAMPLES]]  # The classes take turns.
    means, examples = (x.astype(np.float16) for x in (_unit(sums), unit[chosen]))

    scores = np.empty(len(labels), np.float32)
    for rows in np.split(np.arange(len(labels)), range(_CHUNK, len(labels), _CHUNK)):
        to_means, to_examples = (unit[rows] @ x.astype(np.float32).T for x in (means, examples))
        own = (unit[rows] * _unit(sums[labels[rows]] - unit[rows])).sum(-1)
        to_means[np.arange(len(rows)), labels[rows]] = own
        scores[rows] = likeness(to_means, np.where(rows[:, None] == chosen, -1, to_examples))
    quantiles = _quantiles(scores[unseen] if unseen.sum() > 1 else scores)
    return Known(means, examples, quantiles), np.interp(scores, quantiles, RATES, left=0)
