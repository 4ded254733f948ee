"""Fitting what a model needs to tell an unknown image: a summary of its training features.

The threshold must suit a new subject. So each training photo is scored against the rest without any
shot of its own subject. A wrong guess at those shots only makes the threshold more cautious.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from fbjax.data.image_set import ImageSet
from fbjax.data.padding import in_batches
from fbjax.inference.early_exit.request import UNKNOWN_RATE
from fbjax.photos.backbones.familiarity import RATES, ReferenceFeatures, likeness

MOST_EXAMPLES = 2048
_CHUNK = 512
# A class's spread is the upper quartile of the cosine distances in it. Two of its photos show one
# subject if they are nearer than the first share of that. All do if the spread is under the second
# share of the median distance to other classes, unless they are too many to be shots of one thing.
_WITHIN_CLASS, _BETWEEN_CLASSES, _MOST_SHOTS = 0.35, 0.15, 40
_GAP = 1.25  # The next photo is this many times as far as the farthest shot of a distinct subject.
_FEWEST_SUBJECTS = 5
_TAIL_POWER = 0.5
# A fixed camera's frames are so alike that new traffic or light would be unknown. So at the default
# rate, the threshold is at most this share of the way from an unrelated photo to an identical one.
_STRICTEST, _IDENTICAL = 0.85, 2


class _LeftOut(NamedTuple):
    """Some photos, each scored without its subject.

    Attributes:
      shots: How many photos show that subject, if it stands apart, and else its series' size.
      alone: Whether its class has no other.
    """

    positions: np.ndarray
    scores: np.ndarray
    shots: np.ndarray
    alone: np.ndarray


def unrelated_photos(size: int) -> ImageSet:
    """A temple and a flower. At least one of them is like none of a user's classes."""
    from sklearn.datasets import load_sample_images  # Only now, since it is slow to import.

    squares = [Image.fromarray(x).resize((size, size)) for x in load_sample_images().images]
    return ImageSet.from_arrays(np.array(squares), np.zeros(len(squares)))


def _unit(features: np.ndarray) -> np.ndarray:
    return features / (np.linalg.norm(features, axis=-1, keepdims=True) + 1e-12)


def _left_out(
    unit: np.ndarray, labels: np.ndarray, series: np.ndarray, means: np.ndarray, chosen: np.ndarray
) -> Iterator[_LeftOut]:
    examples = unit[chosen]
    for label in range(len(means)):
        members, in_class = np.flatnonzero(labels == label), labels[chosen] == label
        for rows in in_batches(members, _CHUNK):
            own, own_series = unit[rows], series[rows, None]
            distances, to_examples = 1 - own @ unit[members].T, own @ examples.T
            spread = np.quantile(distances, 0.75, 1, keepdims=True)
            between = np.median(1 - to_examples[:, ~in_class], 1, keepdims=True)
            one_subject = (spread < _BETWEEN_CLASSES * between) & (len(members) <= _MOST_SHOTS)
            reach = np.where(one_subject, np.inf, _WITHIN_CLASS * spread)
            in_series = own_series == series[members]
            subject = (distances < reach) | in_series
            farthest = np.where(subject, distances, 0).max(1)
            apart = np.where(subject, np.inf, distances).min(1) > _GAP * farthest
            shots = np.where(apart, subject.sum(1), in_series.sum(1))

            to_means = own @ means.T
            to_means[:, label] = (own * _unit(np.float32(~subject) @ unit[members])).sum(1)
            hidden = (in_class & (1 - to_examples < reach)) | (own_series == series[chosen])
            scores = likeness(to_means, np.where(hidden, -1, to_examples))
            yield _LeftOut(rows, scores, shots, subject.all(1))


def _quantiles(scores: np.ndarray, subjects: float, unrelated: float) -> np.ndarray:
    """A new subject scores under the least of n with chance 1 / (n + 1).

    For a lower rate than that, the threshold falls towards the score of an unrelated photo, as a
    power of the rate. The spread of a few scores would be too unsteady to go by.
    """
    found, floor = np.quantile(scores, RATES, method="weibull"), min(unrelated, scores.min())
    shown = np.minimum(RATES * (subjects + 1), 1)
    found = floor + (found - floor) * shown**_TAIL_POWER
    low = np.float32(UNKNOWN_RATE) >= RATES
    found[low] = np.minimum(found[low], floor + _STRICTEST * (_IDENTICAL - floor))
    return (found + 1e-6 * np.arange(-len(RATES), 0)).astype(np.float32)  # They must rise.


def fit_known(
    features: np.ndarray,
    labels: np.ndarray,
    series: np.ndarray,
    unrelated: np.ndarray,
) -> tuple[ReferenceFeatures, np.ndarray]:
    """Also returns each image's familiarity, with its subject left out. An only subject gets 1.

    Args:
      unrelated: The features of `unrelated_photos`.
    """
    unit, (classes, labels) = _unit(features.astype(np.float32)), np.unique(labels, False, True)
    np.add.at(sums := np.zeros((len(classes), unit.shape[1]), np.float32), labels, unit)
    by_class = np.lexsort((np.random.RandomState(0).rand(len(labels)), labels))
    turn = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    chosen = by_class[np.argsort(turn, kind="stable")[:MOST_EXAMPLES]]  # The classes take turns.
    means, examples, strange = _unit(sums), unit[chosen], _unit(unrelated.astype(np.float32))

    parts = zip(*_left_out(unit, labels, series, means, chosen), strict=True)
    positions, *columns = map(np.concatenate, parts)
    scores, shots, alone = (x[np.argsort(positions)] for x in columns)
    # A class of one subject can be scored only against other classes, and so very low. If the
    # others have enough subjects, it must not set their threshold.
    enough = (1 / shots[~alone]).sum() >= _FEWEST_SUBJECTS
    counted = ~alone if enough else np.ones(len(alone), bool)
    floor = likeness(strange @ means.T, strange @ examples.T).min()
    quantiles = _quantiles(scores[counted], counted.sum() / shots[counted].mean(), floor)
    known = ReferenceFeatures(means.astype(np.float16), examples.astype(np.float16), quantiles)
    return known, np.where(alone, 1, np.interp(scores, quantiles, RATES, left=0))
