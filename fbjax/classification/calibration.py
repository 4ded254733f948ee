"""Thresholds with finite-sample guarantees.

In Learn-then-Test (Angelopoulos et al., 2021), each candidate threshold is a hypothesis, "this one
breaks the promise". They are tested on held-out images in a fixed order, from cautious to bold,
until one is not rejected. The chance of accepting any threshold that breaks the promise is then at
most that of one test's error. Conformal risk control (Angelopoulos et al., 2022) needs fewer
images, and keeps its promise only on average over the draw of them.

It is assumed that the held-out images and the future ones are drawn independently from the same
distribution, and that nothing about the model was chosen with the held-out ones.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # It loads `special` when that is first used, which a plain prediction never does.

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

    @classmethod
    def join(cls, parts: Sequence["Outcomes"]) -> "Outcomes":
        """Those of several batches of images."""
        return cls(*(np.concatenate(each, axis=1) for each in zip(*parts, strict=True)))

    def rows(self, iterations: Sequence[int]) -> "Outcomes":
        """Those of some iterations."""
        return Outcomes(*(x[list(iterations)] for x in self))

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


def _too_few(
    promise: str, needed: float, count: int, parts: int, more_ways: str = ""
) -> CalibrationError:
    return CalibrationError(
        f"{promise} needs at least {parts * math.ceil(needed):,} calibration images, and has "
        f"{parts * count:,}. Ask for less, or run `calibrate` with more.{more_ways}",
        lacks=f"needs {parts * math.ceil(needed):,} images",
    )


def _fewest_on_average(max_drop: float) -> int:
    return math.ceil(1 / max_drop) - 1


def _drops(outcomes: Outcomes, threshold: float, skippable: bool) -> np.ndarray:
    """For each image, 1 if stopping early spoils its answer, and -1 if that mends it."""
    right = outcomes.fine_right.astype(int)
    if not skippable or len(right) == 1:
        return right[-1] - outcomes.at_exit(threshold).fine_right[0]
    # The worst case over the iterations that may be skipped, so the same images may choose them.
    return ((right[-1] - right) * (outcomes.fine_confidence >= threshold))[:-1].max(0)


def _evidence(values: np.ndarray, counts: np.ndarray, max_drop: float) -> float:
    """Minus the log of a p-value for "these counted values in [-1, 1] average over max_drop".

    Betting a share of one's wealth against that on every image cannot win on average if it is
    true, so by Markov's inequality 1 / wealth is a p-value (Waudby-Smith and Ramdas, 2024).
    """
    wealth = np.log1p(_STAKES[:, None] * (max_drop - values) / (1 - max_drop)) @ counts
    return float(scipy.special.logsumexp(wealth) - np.log(len(_STAKES)))


def exit_threshold(
    outcomes: Outcomes, max_drop: float, confidence: float, parts: int = 1, skippable: bool = False
) -> float:
    """The lowest confidence at which stopping costs at most `max_drop` of accuracy.

    It is infinite, so that no image stops early, if no threshold can be shown to be safe.
    `parts` is the number of tests that the images were shared among, for the error message.
    With `skippable`, the threshold is safe whichever early iterations are left out.
    """
    count, needed = outcomes.fine_right.shape[1], -math.log(1 - confidence)
    fewest, most = 0, 2**62  # Bisects for the number of images that would do, if none dropped.
    while most - fewest > 1:
        middle = (fewest + most) // 2
        enough = _evidence(np.zeros(1), np.array([middle]), max_drop) >= needed
        fewest, most = (fewest, middle) if enough else (middle, most)
    if count < most:
        ways = (
            " They need no labels. Or pass on_average=True, a weaker promise that needs "
            f"{parts * _fewest_on_average(max_drop):,}, or min_confidence, which makes none."
        )
        raise _too_few(f"max_drop={max_drop}", most, count, parts, ways)
    safe = math.inf
    for threshold in _THRESHOLDS:
        values, counts = np.unique(_drops(outcomes, threshold, skippable), return_counts=True)
        if _evidence(values, counts, max_drop) < needed:
            break
        safe = float(threshold)
    return safe


def average_exit_threshold(outcomes: Outcomes, max_drop: float, parts: int = 1) -> float:
    """The lowest confidence at which (images harmed + 1) / (images + 1) <= `max_drop`.

    The loss must fall as the threshold rises. So an image counts as harmed if its last answer is
    right and any confident iteration's is wrong, and an answer that stopping mends earns nothing.
    That also covers every choice of iterations to skip.
    """
    right, count = outcomes.fine_right, outcomes.fine_right.shape[1]
    if count < (fewest := _fewest_on_average(max_drop)):
        ways = " They need no labels. Or pass min_confidence, which makes no promise."
        raise _too_few(f"max_drop={max_drop} on average", fewest, count, parts, ways)
    harmed_up_to = np.where(right[-1] & ~right, outcomes.fine_confidence, 0).max(0)
    allowed = max(math.floor(max_drop * (count + 1)) - 1, 0)
    return float(np.nextafter(np.sort(harmed_up_to)[::-1][allowed], np.float32(np.inf)))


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
            f"min_accuracy={min_accuracy}. Ask for less, or run `calibrate` with more images.",
            lacks="cannot be shown on these images",
        )
    return min(safe)
