"""From the promises that a caller asks for to the iterations and thresholds that keep them."""

import itertools
from typing import NamedTuple

import numpy as np

from fbjax.early_exit.rules import Policy
from fbjax.early_exit.runtime import Costs
from fbjax.early_exit.scoring import Outcomes, score
from fbjax.early_exit.thresholds import answer_threshold, average_exit_threshold, exit_threshold
from fbjax.errors import CalibrationError, require


class Calibration(NamedTuple):
    """All that a model knows of how far to trust itself.

    Attributes:
      labelled: If not, an answer counts as right when it equals the last iteration's.
      cross_validated: The images are the training images, each scored by heads fitted without it.
      images: What the images were, for the text of a promise.
      keys: The `image_key` of each, if they were given after training.
    """

    outcomes: Outcomes
    labelled: bool = True
    cross_validated: bool = False
    images: str = "calibration images"
    keys: np.ndarray = np.zeros(0, np.uint64)


class Request(NamedTuple):
    """The options of `Classifier.classify`."""

    max_drop: float | None = None
    min_accuracy: float | None = None
    confidence: float = 0.9
    on_average: bool = False
    min_confidence: float | None = None
    max_macs: float | None = None
    deadline: float | None = None

    def check(self) -> None:
        """Refuses impossible values, and options that do not go together."""
        max_drop, min_confidence, deadline = self.max_drop, self.min_confidence, self.deadline
        for name in ("max_drop", "min_accuracy", "confidence"):
            share = getattr(self, name)
            require(share is None or 0 < share < 1, f"{name} must be between 0 and 1, not {share}.")
        require(
            min_confidence is None or 0 <= min_confidence <= 1,
            f"min_confidence must be from 0 to 1, not {min_confidence}.",
        )
        require(
            min_confidence is None or (max_drop is None and deadline is None),
            "min_confidence decides when to stop, so it cannot go with max_drop or a deadline.",
        )
        require(
            not self.on_average or max_drop or self.min_accuracy,
            "on_average weakens a promise, so it needs max_drop or min_accuracy.",
        )
        require(deadline is None or deadline >= 0, f"deadline must be 0 or more, not {deadline}.")
        require(
            max_drop is None or (self.max_macs is None and deadline is None),
            "max_drop may need every iteration, so it cannot go with max_macs or a deadline.",
        )

    def affordable(self, costs: Costs) -> int:
        """How many iterations `max_macs` allows."""
        if self.max_macs is None:
            return len(costs.macs)
        in_turn = self.deadline is not None or self.min_confidence is not None
        each = costs.macs if in_turn else map(costs.of_answer, range(len(costs.macs)))
        count = int(sum(macs <= self.max_macs for macs in each))
        require(count, f"max_macs={self.max_macs:g} is below one iteration's {costs.macs[0]:,}.")
        return count


def _cheapest_policy(outcomes: Outcomes, stop_at: float, costs: Costs) -> Policy:
    """Leaves out each early iteration that costs more than its early answers save."""
    *early, last = range(len(costs.macs))
    sizes = range(last + 1) if costs.skippable else [last]
    subsets = (subset for size in sizes for subset in itertools.combinations(early, size))
    policies = (Policy((*subset, last), stop_at) for subset in subsets)
    return min(policies, key=lambda policy: score(outcomes, policy).mean_macs(costs))


def _require_support(known: Calibration | None, request: Request) -> Calibration:
    plain = (
        "" if request.max_drop is None else " For early exit with no promise, use min_confidence."
    )
    if known is None:
        raise CalibrationError(
            "This model has no calibration. Run `calibrate`, or train with a "
            f"--calibration_share above 0.{plain}",
            lacks="needs a calibration",
        )
    if request.min_accuracy is not None and not known.labelled:
        raise CalibrationError(
            "min_accuracy needs labels, and this model was calibrated without. Run `calibrate` "
            "with labelled images.",
            lacks="needs labels",
        )
    if known.cross_validated and not request.on_average:
        labels = "needs no labels" if request.min_accuracy is None else "needs labels"
        raise CalibrationError(
            "This model held no images out for calibration, so it can promise only on average. "
            f"Pass on_average=True, or run `calibrate` on new images, which {labels}.{plain}",
            lacks="needs images that it did not train on",
        )
    return known


def _in_words(request: Request, known: Calibration) -> str:
    chance = f"with probability {request.confidence:g}"
    promises = []
    if request.max_drop is not None:
        how = "on average" if request.on_average else chance
        promises.append(f"top-1 falls by at most {100 * request.max_drop:g} in 100, {how}")
    if request.min_accuracy is not None:
        promises.append(f"at least {100 * request.min_accuracy:g}% of answers are right, {chance}")
    basis = f"for images like the {known.outcomes.images:,} {known.images}"
    estimate = " (approximate: by cross-validation)" if known.cross_validated else ""
    text = f"{'; '.join(promises)}, {basis}{estimate}."
    return text[0].upper() + text[1:]


def choose_policy(
    known: Calibration | None, request: Request, costs: Costs, count: int = 0
) -> Policy:
    """The policy that keeps a request with the first `count` iterations, by default all."""
    count = count or len(costs.macs)
    policy = Policy(costs.to_reach(count - 1))
    if request.min_confidence is not None:
        policy = Policy(tuple(range(count)), request.min_confidence)
    max_drop, min_accuracy = request.max_drop, request.min_accuracy
    if max_drop is None and min_accuracy is None:
        return policy

    known = _require_support(known, request)
    for_exit = for_answers = known.outcomes
    parts = (max_drop is not None) + (min_accuracy is not None)
    if parts == 2:  # The second test must not see the images that chose the first threshold.
        for_exit, for_answers = for_exit.halves()
    each = 1 - (1 - request.confidence) / parts
    if max_drop is not None:
        if request.on_average:
            stop_at = average_exit_threshold(for_exit, max_drop, parts)
        else:
            stop_at = exit_threshold(for_exit, max_drop, each, parts, costs.skippable)
        policy = _cheapest_policy(for_exit, stop_at, costs)
    if min_accuracy is not None:
        answer_at = answer_threshold(for_answers, policy, min_accuracy, each, parts)
        policy = policy._replace(answer_at=answer_at)
    return policy._replace(promise=_in_words(request, known))
