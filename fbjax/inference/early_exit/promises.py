"""From the promises that a caller asks for to the iterations and thresholds that keep them."""

from typing import NamedTuple

import numpy as np

from fbjax.inference.early_exit.request import Request
from fbjax.inference.early_exit.rules import DefaultExit, Policy
from fbjax.inference.early_exit.runtime import Costs
from fbjax.inference.early_exit.sampling import smallest_job
from fbjax.inference.early_exit.scoring import Outcomes, score
from fbjax.inference.early_exit.thresholds import (
    answer_threshold,
    exit_threshold,
    fewest_images,
    fewest_labelled,
)
from fbjax.system.errors import CalibrationError

_ESTIMATE = "An estimate, and no promise:"
_OVER_MANY = "That is a rate over many images, and not for this call, which may do worse."


class Calibration(NamedTuple):
    """All that a model knows of how far to trust itself.

    Attributes:
      labelled: If not, an answer counts as right when it equals the last iteration's.
      cross_validated: The images are the training images, each scored by heads fitted without it.
      shipped: It came with fbjax, so the images are not the user's.
      top1_only: `agrees` takes any two wrong classes for one, so it bounds only the fall in top-1.
      images: What the images were, for the text of a promise.
      keys: The `image_key` of each, if they were given after training.
      precision: That of the model, when it was made.
      other_precision: The model that holds it now has another.
    """

    outcomes: Outcomes
    labelled: bool = True
    cross_validated: bool = False
    shipped: bool = False
    top1_only: bool = False
    images: str = "calibration images"
    keys: np.ndarray = np.zeros(0, np.uint64)
    precision: str = "float32"
    other_precision: bool = False

    @property
    def backs_promises(self) -> bool:
        """Whether the user made it, on images that are new to the model. If not, it estimates."""
        return not (self.cross_validated or self.shipped or self.other_precision)

    @property
    def basis(self) -> str:
        """What a promise that rests on it is about."""
        return f"for images like the {self.outcomes.images:,} {self.images}"


def calibration_needed(request: Request) -> int:
    """The images that `max_drop` needs. With `min_accuracy`, each promise takes half of them."""
    assert request.max_drop
    needed = fewest_images(request.max_drop, request.confidence_of_each)
    if request.min_accuracy:
        return 2 * max(needed, fewest_labelled(request.min_accuracy, request.confidence_of_each))
    return needed


def backs_early_exit(known: Calibration | None, request: Request) -> bool:
    """Whether a calibration can keep `max_drop`, where there is no job to check."""
    if not (known and known.backs_promises and request.max_drop):
        return False
    return known.outcomes.images >= calibration_needed(request)


def _early_policy(outcomes: Outcomes, full: Policy, request: Request, costs: Costs) -> Policy:
    """Keeps `max_drop`, and leaves out each iteration that costs more than its answers save."""
    assert request.max_drop
    stop_at = exit_threshold(outcomes, full, request.max_drop, request.confidence_of_each)
    policies = (full._replace(iterations=x, stop_at=stop_at) for x in costs.ladders())
    return min(policies, key=lambda policy: score(outcomes, policy).mean_macs(costs))


def _require_labels(known: Calibration | None) -> Calibration:
    if not (known and known.labelled):
        cause = "was calibrated without" if known else "has no calibration"
        raise CalibrationError(
            f"min_accuracy needs labels, and this model {cause}. Run `calibrate` with labelled "
            "images.",
            lacks="needs labels",
        )
    return known


def _drop_in_words(request: Request, basis: str, costs: Costs, top1_only: bool) -> str:
    assert request.max_drop
    if basis:
        # `min_accuracy` may withhold a class at one iteration, and give it at another.
        what = "most probable classes" if request.min_accuracy else "answers"
        share = f"{100 * request.max_drop:g} in 100"
        claim = f"At most {share} {what} differ from the full model's"
        claim = f"Top-1 falls by at most {share}" if top1_only else claim
        return f"{claim}, with probability {request.confidence:g}, {basis}."
    return "Every image gets the full model's answer." + (len(costs.macs) > 1) * (
        f" To stop early at max_drop={request.max_drop:g} takes a job of "
        f"{smallest_job(request, costs):,} images, or `calibrate` on "
        f"{calibration_needed(request):,} of your own."
    )


def _accuracy_in_words(request: Request, known: Calibration) -> str:
    assert request.min_accuracy
    claim = f"least {100 * request.min_accuracy:g}% of answers are right"
    if known.backs_promises:
        return f"At {claim}, with probability {request.confidence:g}, {known.basis}."
    source = "that it was shipped with" if known.shipped else "(by cross-validation)"
    if not (known.shipped or known.cross_validated):
        source = f"(with --precision={known.precision})"
    remedy = "For a promise, run `calibrate` on labelled images of your own."
    return f"{_ESTIMATE} at {claim}, {known.basis} {source}. {remedy}"


def announced(promise: str) -> str:
    """A policy's `promise`, as a line for a terminal."""
    return promise if promise.startswith(_ESTIMATE) else f"Promise: {promise}"


def choose_policy(
    known: Calibration | None,
    request: Request,
    costs: Costs,
    count: int = 0,
    sample: Outcomes | None = None,
    default: DefaultExit | None = None,
) -> Policy:
    """The policy that keeps a request.

    Args:
      count: How many iterations may run. By default all.
      sample: Of the job itself. Without one, `max_drop` rests on the calibration if it can.
      default: The model's, if it has one.
    """
    count = count or len(costs.macs)
    policy = full = Policy(costs.to_reach(count - 1), unknown_rate=request.unknown_rate)
    if request.min_confidence is not None:
        policy = full._replace(iterations=tuple(range(count)), stop_at=request.min_confidence)
    if default and request.leaves_stopping_open:
        policy = default.policy(request.unknown_rate)
    basis, for_answers = "", known.outcomes if known else None
    if sample:
        policy = _early_policy(sample, full, request, costs)
        basis = f"as checked on a random {sample.images:,} of these images"
    elif known and backs_early_exit(known, request):
        for_exit = known.outcomes
        if request.min_accuracy:  # Its test must not see the images that chose `stop_at`.
            for_exit, for_answers = for_exit.halves()
        policy, basis = _early_policy(for_exit, full, request, costs), known.basis
    top1_only = bool(known and known.top1_only and not sample)
    words = [_drop_in_words(request, basis, costs, top1_only)] if request.max_drop else []
    if words and not basis and known and known._replace(other_precision=False).backs_promises:
        words += [f"Its calibration is for --precision={known.precision}."] * known.other_precision

    if request.min_accuracy:
        words.append(_accuracy_in_words(request, known := _require_labels(known)))
        in_use = [policy, full] if sample else [policy]
        shares = request.min_accuracy, request.confidence_of_each if basis else request.confidence
        try:
            answer_at = answer_threshold(for_answers or known.outcomes, in_use, *shares)
        except CalibrationError as error:
            halved = " The other half of them serve max_drop." * (for_answers is not known.outcomes)
            raise CalibrationError(f"{error}{halved}", lacks=error.lacks) from None
        policy = policy._replace(answer_at=answer_at)
    if request.min_accuracy or (basis and not sample):  # A job's sample does speak for that job.
        words.append(_OVER_MANY)
    return policy._replace(promise=" ".join(words))
