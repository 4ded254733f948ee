"""Thresholds with finite-sample guarantees, from the exact binomial test.

In Learn-then-Test (Angelopoulos et al., 2021), each candidate threshold is a hypothesis, "this one
breaks the promise". They are tested in a fixed order, from cautious to bold, until one is not
rejected. The chance of accepting any threshold that breaks the promise is then at most that of one
test's error.

The images must be a random sample of those that the promise is about, and nothing about the model
may have been chosen with them. Drawing them without replacement only makes the test safer.
"""

import bisect
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from fbjax.inference.early_exit.rules import Policy, should_stop
from fbjax.inference.early_exit.scoring import Outcomes, score
from fbjax.system.errors import CalibrationError

_THRESHOLDS = np.concatenate([[0.9999, 0.999], np.linspace(0.995, 0, 200)])
# A cautious threshold can answer too few images to prove anything, so testing starts anew at
# each of these. They share the allowed error.
_STARTS = (0.99, 0.9, 0.75, 0.55, 0.3)
_ROUNDING = 1e-4  # Another batch size or runtime moves a probability by less.


def binomial_cdf(successes: int, trials: int, chance: float) -> float:
    """The probability of at most this many successes."""
    k = np.arange(min(successes, trials) + 1)
    log_ways = np.cumsum(np.log([1, *(trials - k[:-1]) / k[1:]]))
    return float(np.exp(log_ways + k * np.log(chance) + (trials - k) * np.log1p(-chance)).sum())


@functools.lru_cache
def most_errors(count: int, rate: float, confidence: float) -> int:
    """The most errors among `count` images that show their rate to be under `rate`, or else -1."""
    errors = range(math.ceil(count * rate) + 1)
    return bisect.bisect(errors, 1 - confidence, key=lambda k: binomial_cdf(k, count, rate)) - 1


@functools.lru_cache
def fewest_images(rate: float, confidence: float, errors: int = 0) -> int:
    """The fewest images that show the same, if they have this many errors."""
    counts, level = range(2**62), 1 - confidence
    return bisect.bisect(counts, False, key=lambda n: binomial_cdf(errors, n, rate) <= level)


def exit_threshold(outcomes: Outcomes, policy: Policy, max_drop: float, confidence: float) -> float:
    """The lowest `stop_at` at which at most `max_drop` of the answers change. It may exceed 1.

    An image counts as changed if any iteration that could stop it has another answer. So the count
    only grows as the threshold falls, and covers every choice of iterations to skip.
    """
    if (allowed := most_errors(outcomes.images, max_drop, confidence)) < 0:
        return math.inf
    sureness, every = outcomes.fine_confidence, np.arange(len(outcomes.agrees))[:, None]
    could_stop = should_stop(sureness, outcomes.familiarity, every, policy._replace(stop_at=0))
    changed_up_to = np.where(could_stop & outcomes.changes(policy), sureness, 0).max(0)
    # Of an image less sure than all of these, they say nothing.
    return float(max(np.sort(changed_up_to)[::-1][allowed], sureness.min())) + _ROUNDING


def fewest_labelled(min_accuracy: float, confidence: float) -> int:
    """The fewest images on which `answer_threshold` can succeed."""
    return fewest_images(1 - min_accuracy, 1 - (1 - confidence) / len(_STARTS))


def _lowest_safe(tally: Callable, min_accuracy: float, level: float) -> float | None:
    safe = []
    for start in _STARTS:
        for threshold in _THRESHOLDS[start >= _THRESHOLDS].tolist():
            if any(binomial_cdf(k, n, 1 - min_accuracy) > level for k, n in tally(threshold)):
                break
            safe.append(threshold)
    return min(safe, default=None)


def answer_threshold(
    outcomes: Outcomes, policies: Sequence[Policy], min_accuracy: float, confidence: float
) -> float:
    """The lowest `answer_at` at which the answers of every policy are right often enough."""

    @functools.cache
    def tally(threshold: float) -> list[tuple[int, int]]:
        found = (score(outcomes, x._replace(answer_at=threshold)).answers_right for x in policies)
        return [((~right).sum(), len(right)) for right in found]

    level, count = (1 - confidence) / len(_STARTS), outcomes.images
    if (lowest := _lowest_safe(tally, min_accuracy, level)) is not None:
        return lowest
    percents = range(1, math.ceil(100 * min_accuracy))
    best = bisect.bisect(percents, False, key=lambda x: _lowest_safe(tally, x / 100, level) is None)
    less = f"Ask for min_accuracy={best / 100:g}, the most that they show, or run"
    remedy = f"{less if best else 'Run'} `calibrate` with more labelled images."
    if count < (needed := fewest_labelled(min_accuracy, confidence)):
        raise CalibrationError(
            f"min_accuracy={min_accuracy} needs at least {needed:,} calibration images, and has "
            f"{count:,}. {remedy}",
            lacks=f"needs {needed:,} images",
        )
    raise CalibrationError(
        f"Its {count:,} calibration images do not show that this model reaches "
        f"min_accuracy={min_accuracy}. {remedy}",
        lacks=f"these images show at most {best / 100:g}",
    )
