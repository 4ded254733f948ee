"""Thresholds with finite-sample guarantees, by Learn-then-Test (Angelopoulos et al., 2021).

Each candidate threshold is a hypothesis, "this one breaks the promise". They are tested on
held-out images in a fixed order, from cautious to bold, until one is not rejected. The chance of
accepting any threshold that breaks the promise is then at most that of one test's error.

It is assumed that the held-out images and the future ones are drawn independently from the same
distribution, and that nothing about the model was chosen with the held-out ones.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.special

from fbjax.classification.taxonomy import Taxonomy
from fbjax.errors import CalibrationError

_THRESHOLDS = np.concatenate([[0.9999, 0.999], np.linspace(0.995, 0, 200)])
# A cautious threshold can answer too few images to prove anything, so testing starts anew at
# each of these. They share the allowed error.
_STARTS = (0.99, 0.9, 0.75, 0.55, 0.3)
_STAKES = np.array([0.999, 0.7, 0.5, 0.35, 0.25, 0.12])


class Outcomes(NamedTuple):
    """How a model did on held-out images. Each array is [T, N]."""

    fine_confidence: np.ndarray
    fine_right: np.ndarray
    coarse_confidence: np.ndarray
    coarse_right: np.ndarray

    @classmethod
    def of(cls, probabilities: np.ndarray, labels: np.ndarray, taxonomy: Taxonomy) -> "Outcomes":
        """Summarises probabilities [T, N, classes] against labels [N]."""
        coarse = taxonomy.coarse_probabilities(probabilities)
        return cls(
            probabilities.max(-1),
            probabilities.argmax(-1) == labels,
            coarse.max(-1),
            coarse.argmax(-1) == taxonomy.coarse_of[labels],
        )

    def halves(self) -> tuple["Outcomes", "Outcomes"]:
        """Two disjoint random halves, the same at every call."""
        parts = np.array_split(np.random.RandomState(0).permutation(self.fine_right.shape[1]), 2)
        first, second = (Outcomes(*(x[:, part] for x in self)) for part in parts)
        return first, second

    def at_exit(self, threshold: float) -> "Outcomes":
        """Each image's outcome at the first iteration this confident, or the last: [1, N]."""
        confident = self.fine_confidence >= threshold
        confident[-1] = True
        return Outcomes(*(np.take_along_axis(x, confident.argmax(0)[None], 0) for x in self))


def _too_few(promise: str, needed: float, count: int, parts: int) -> CalibrationError:
    return CalibrationError(
        f"{promise} needs at least {parts * math.ceil(needed):,} calibration images at this "
        f"confidence, and has {parts * count:,}. Ask for less, or call `calibrate` with more."
    )


def _evidence(values: np.ndarray, counts: np.ndarray, max_drop: float) -> float:
    """Minus the log of a p-value for "these counted values in [-1, 1] average over max_drop".

    Betting a share of one's wealth against that on every image cannot win on average if it is
    true, so by Markov's inequality 1 / wealth is a p-value (Waudby-Smith and Ramdas, 2024).
    """
    wealth = np.log1p(_STAKES[:, None] * (max_drop - values) / (1 - max_drop)) @ counts
    return float(scipy.special.logsumexp(wealth) - np.log(len(_STAKES)))


def exit_threshold(outcomes: Outcomes, max_drop: float, confidence: float, parts: int = 1) -> float:
    """The lowest confidence at which stopping costs at most `max_drop` of accuracy.

    It is infinite, so that no image stops early, if no threshold can be shown to be safe.
    `parts` is the number of tests that the images were shared among, for the error message.
    """
    count, needed = outcomes.fine_right.shape[1], -math.log(1 - confidence)
    fewest, most = 0, 2**62  # Bisects for the number of images that would do, if none dropped.
    while most - fewest > 1:
        middle = (fewest + most) // 2
        enough = _evidence(np.zeros(1), np.array([middle]), max_drop) >= needed
        fewest, most = (fewest, middle) if enough else (middle, most)
    if count < most:
        raise _too_few(f"max_drop={max_drop}", most, count, parts)
    safe = math.inf
    for threshold in _THRESHOLDS:
        drops = outcomes.fine_right[-1].astype(int) - outcomes.at_exit(threshold).fine_right[0]
        values, counts = np.unique(drops, return_counts=True)
        if _evidence(values, counts, max_drop) < needed:
            break
        safe = float(threshold)
    return safe


def answer_threshold(
    outcomes: Outcomes, min_accuracy: float, confidence: float, parts: int = 1
) -> float:
    """The lowest confidence at which answers, at the last iteration, are right often enough.

    An image gets its fine class if that is this probable, else its coarse class if that is.
    """
    fine, fine_right, coarse, coarse_right = (x[-1] for x in outcomes)
    level = (1 - confidence) / len(_STARTS)
    if min_accuracy ** len(fine) > level:
        raise _too_few(
            f"min_accuracy={min_accuracy}", math.log(level, min_accuracy), len(fine), parts
        )
    safe = []
    for start in _STARTS:
        for threshold in _THRESHOLDS[start >= _THRESHOLDS]:
            answered = (fine >= threshold) | (coarse >= threshold)
            wrong = ~np.where(fine >= threshold, fine_right, coarse_right)[answered]
            if scipy.special.bdtr(wrong.sum(), len(wrong), 1 - min_accuracy) > level:
                break
            safe.append(float(threshold))
    if not safe:
        raise CalibrationError(
            f"On its {len(fine)} calibration images, this model cannot be shown to reach "
            f"min_accuracy={min_accuracy}. Ask for less, or call `calibrate` with more images."
        )
    return min(safe)
