"""Choosing when a model stops with no option, from its cross-validated answers.

It takes the quickest way whose expected loss of top-1, against a full pass, is within a budget.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.special

from fbjax.classification.results import Tested
from fbjax.data.image_set import ImageSet
from fbjax.data.series import effective_size
from fbjax.inference.early_exit.request import UNKNOWN_RATE
from fbjax.inference.early_exit.rules import DefaultExit
from fbjax.inference.early_exit.runtime import Costs
from fbjax.inference.early_exit.scoring import Outcomes, score
from fbjax.inference.predictions import Predictions, balanced_mean
from fbjax.inference.taxonomy import Taxonomy

BUDGET = 0.0045  # Half a point, less a margin for choosing the best of many thresholds.
_THRESHOLDS = 100
# A look's time, as measured on CPUs: that of its multiply-adds and of so many more, and in int8
# this share of that. Timing each run instead would give other models for the same photos.
_OVERHEAD_MACS, _INT8_TIME = 1.3e8, 0.65


def regrets(full: np.ndarray, other: np.ndarray) -> np.ndarray:
    """How much likelier the full pass thinks its own class than the other logits' class.

    Its mean is the expected loss, if the full pass is calibrated. It needs no label, and so is far
    steadier than a count of mistakes. `full` is [N, classes], and `other` [..., N, classes].
    """
    probabilities = scipy.special.softmax(full, -1)
    return probabilities.max(-1) - probabilities[np.arange(len(full)), other.argmax(-1)]


class Evidence(NamedTuple):
    """What every look made of photos that its head had not seen.

    Attributes:
      regrets: [T, N].
    """

    outcomes: Outcomes
    regrets: np.ndarray
    labels: np.ndarray
    series: np.ndarray

    @classmethod
    def of(cls, tested: Tested, images: ImageSet, taxonomy: Taxonomy) -> "Evidence":
        """From their logits and familiarity."""
        logits, labels = tested.logits, images.labels
        outcomes = Predictions.of_logits(logits, labels, taxonomy, tested.familiarity).outcomes
        return cls(outcomes, regrets(logits[-1], logits), labels, images.series_numbers())

    def take(self, positions: np.ndarray) -> "Evidence":
        """That of these photos."""
        rest = (x[..., positions] for x in (self.regrets, self.labels, self.series))
        return Evidence(self.outcomes.take(positions), *rest)

    def exits(self, default: DefaultExit) -> np.ndarray:
        """[N], the iteration at which each photo stops."""
        return score(self.outcomes, default.policy(UNKNOWN_RATE)).exits

    def loss(self, exits: np.ndarray) -> float:
        """The largest of four estimates: by regret and by labels, for photos and for classes.

        A few photos cannot show a rare mistake. So each estimate also counts one more photo, which
        an early look gets wrong, and which is as likely to stop there as any other.
        """
        every, right = np.arange(len(exits)), self.outcomes.fine_right
        losses = self.regrets[exits, every], np.float32(right[-1]) - right[exits, every]
        seen = max(max(x.mean(), balanced_mean(x, self.labels)) for x in losses)
        return float(seen + np.mean(exits < len(right) - 1) / (effective_size(self.series) + 1))

    def time(self, default: DefaultExit, costs: Costs, first_in_int8: int = 0) -> float:
        """A photo's mean time, in multiply-adds of float32."""
        each = np.diff(costs.macs, prepend=0) + _OVERHEAD_MACS
        each[first_in_int8:] *= _INT8_TIME if default.int8 else 1
        each *= np.isin(np.arange(len(each)), default.iterations)
        return float(each.cumsum()[self.exits(default)].mean())


def lowest_threshold(evidence: Evidence, iterations: tuple[int, ...], budget: float) -> float:
    """The `stop_at` down to which every threshold keeps within the budget. It may be infinite."""
    early, lowest = evidence.outcomes.fine_confidence[list(iterations[:-1])], math.inf
    if not early.size:
        return lowest
    candidates = np.quantile(early.max(0), np.linspace(0, 1, _THRESHOLDS), method="lower")
    for threshold in np.unique(candidates)[::-1].tolist():
        if evidence.loss(evidence.exits(DefaultExit(iterations, threshold))) > budget:
            break
        lowest = threshold
    return lowest


def choose_exit(evidence: Evidence, costs: Costs, budget: float = BUDGET) -> DefaultExit:
    """The quickest in float32. Of the looks that the last does not need, it may leave out any."""
    ways = (DefaultExit(x, lowest_threshold(evidence, x, budget)) for x in costs.ladders())
    return min(ways, key=lambda default: evidence.time(default, costs))


def exits_by_other_folds(
    evidence: Evidence, folds: np.ndarray, default: DefaultExit, budget: float
) -> np.ndarray:
    """[N], where each photo stops at a threshold that its own fold had no part in choosing."""
    exits = np.empty(len(folds), int)
    for fold in np.unique(folds):
        own, others = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        stop_at = lowest_threshold(evidence.take(others), default.iterations, budget)
        exits[own] = evidence.take(own).exits(default._replace(stop_at=stop_at))
    return exits
