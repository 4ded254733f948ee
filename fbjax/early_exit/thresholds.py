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

import numpy as np

from fbjax.early_exit.rules import Policy
from fbjax.early_exit.scoring import Outcomes, score
from fbjax.errors import CalibrationError

_THRESHOLDS = np.concatenate([[0.9999, 0.999], np.linspace(0.995, 0, 200)])
# A cautious threshold can answer too few images to prove anything, so testing starts anew at
# each of these. They share the allowed error.
_STARTS = (0.99, 0.9, 0.75, 0.55, 0.3)
_BET_FRACTIONS = np.array([0.999, 0.7, 0.5, 0.35, 0.25, 0.12])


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
    *early, last = range(len(outcomes.fine_right))
    # The worst case over the iterations that may be skipped, so the same images may choose them.
    choices = [(t, last) for t in early] if skippable and early else [(*early, last)]
    return np.max([score(outcomes, Policy(chosen, threshold)).drops for chosen in choices], 0)


def binomial_cdf(successes: int, trials: int, chance: float) -> float:
    """The probability of at most this many successes."""
    k = np.arange(successes + 1)
    log_ways = np.cumsum(np.log([1, *(trials - k[:-1]) / k[1:]]))
    return float(np.exp(log_ways + k * np.log(chance) + (trials - k) * np.log1p(-chance)).sum())


def _neg_log_p_value(values: np.ndarray, counts: np.ndarray, max_drop: float) -> float:
    """Minus the log of a p-value for "these counted values in [-1, 1] average over max_drop".

    Betting a share of one's wealth against that on every image cannot win on average if it is
    true, so by Markov's inequality 1 / wealth is a p-value (Waudby-Smith and Ramdas, 2024).
    """
    wealth = np.log1p(_BET_FRACTIONS[:, None] * (max_drop - values) / (1 - max_drop)) @ counts
    return float(np.logaddexp.reduce(wealth) - np.log(len(_BET_FRACTIONS)))


def exit_threshold(
    outcomes: Outcomes, max_drop: float, confidence: float, parts: int = 1, skippable: bool = False
) -> float:
    """The lowest confidence at which stopping costs at most `max_drop` of accuracy.

    It is infinite, so that no image stops early, if no threshold can be shown to be safe.
    `parts` is the number of tests that the images were shared among, for the error message.
    With `skippable`, the threshold is safe whichever early iterations are left out.
    """
    count, needed = outcomes.images, -math.log(1 - confidence)
    fewest, most = 0, 2**62  # Bisects for the number of images that would do, if none dropped.
    while most - fewest > 1:
        middle = (fewest + most) // 2
        enough = _neg_log_p_value(np.zeros(1), np.array([middle]), max_drop) >= needed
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
        if _neg_log_p_value(values, counts, max_drop) < needed:
            break
        safe = float(threshold)
    return safe


def average_exit_threshold(outcomes: Outcomes, max_drop: float, parts: int = 1) -> float:
    """The lowest confidence at which (images harmed + 1) / (images + 1) <= `max_drop`.

    The loss must fall as the threshold rises. So an image counts as harmed if its last answer is
    right and any confident iteration's is wrong, and an answer that stopping mends earns nothing.
    That also covers every choice of iterations to skip.
    """
    right, count = outcomes.fine_right, outcomes.images
    if count < (fewest := _fewest_on_average(max_drop)):
        ways = " They need no labels. Or pass min_confidence, which makes no promise."
        raise _too_few(f"max_drop={max_drop} on average", fewest, count, parts, ways)
    harmed_up_to = np.where(right[-1] & ~right, outcomes.fine_confidence, 0).max(0)
    allowed = max(math.floor(max_drop * (count + 1)) - 1, 0)
    return float(np.nextafter(np.sort(harmed_up_to)[::-1][allowed], np.float32(np.inf)))


def answer_threshold(
    outcomes: Outcomes, policy: Policy, min_accuracy: float, confidence: float, parts: int = 1
) -> float:
    """The lowest `answer_at` at which a policy's answers are right often enough."""
    level, count = (1 - confidence) / len(_STARTS), outcomes.images
    if min_accuracy**count > level:
        raise _too_few(f"min_accuracy={min_accuracy}", math.log(level, min_accuracy), count, parts)
    safe = []
    for start in _STARTS:
        for threshold in _THRESHOLDS[start >= _THRESHOLDS]:
            right = score(outcomes, policy._replace(answer_at=threshold)).answers_right
            if binomial_cdf((~right).sum(), len(right), 1 - min_accuracy) > level:
                break
            safe.append(float(threshold))
    if not safe:
        raise CalibrationError(
            f"On its {count} calibration images, this model cannot be shown to reach "
            f"min_accuracy={min_accuracy}. Ask for less, or run `calibrate` with more images.",
            lacks="cannot be shown on these images",
        )
    return min(safe)
