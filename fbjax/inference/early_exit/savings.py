"""What the usual promises and thresholds save, on images whose every iteration is known."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fbjax.inference.early_exit.promises import (
    Calibration,
    backs_early_exit,
    calibration_needed,
    choose_policy,
)
from fbjax.inference.early_exit.request import UNKNOWN_RATE, Request
from fbjax.inference.early_exit.rules import NOTHING, DefaultExit, Policy
from fbjax.inference.early_exit.runtime import Costs
from fbjax.inference.early_exit.sampling import sample_order, sample_size
from fbjax.inference.early_exit.scoring import Outcomes, Score, score
from fbjax.system.errors import CalibrationError

_USUAL: list[dict[str, Any]] = [
    *({"max_drop": x} for x in (0.01, 0.02, 0.05)),
    *({"min_accuracy": x} for x in (0.9, 0.95, 0.99)),
]
_THRESHOLDS = [*np.linspace(0, 0.95, 20), 0.97, 0.98, 0.99, 0.995, 0.999]
_JOB, _DRAWS = 10_000, 60
_SURE_AND_CHANGED = (1, False, 1, False, 1, False)  # One image's `Outcomes`.


def score_job(
    known: Calibration | None,
    outcomes: Outcomes,
    request: Request,
    costs: Costs,
    default: DefaultExit | None = None,
) -> Score:
    """What `classify` does with these images as one job."""
    positions = sample_order(outcomes.images)[: sample_size(outcomes.images, request, costs)]
    sample = outcomes.take(positions) if len(positions) else None
    policy = choose_policy(known, request, costs, request.affordable(costs), sample, default)
    return score(outcomes, policy, positions)


class Offer(NamedTuple):
    """Options for `classify`, and what a calibration promises for them or why it does not."""

    options: dict[str, Any]
    available: bool
    remark: str


def _offer(options: dict[str, Any], known: Calibration | None, costs: Costs) -> Offer:
    request = Request(**options)
    if not (known and known.backs_promises):
        return Offer(options, False, "needs images of your own")
    if request.max_drop and not backs_early_exit(known, request):
        return Offer(options, False, f"needs {calibration_needed(request):,} images")
    try:
        found = score(known.outcomes, choose_policy(known, request, costs))
    except CalibrationError as error:
        return Offer(options, False, error.lacks)
    if request.min_accuracy:
        return Offer(options, True, f"answers {np.mean(found.levels < NOTHING):.0%} of the images")
    return Offer(options, True, f"saves {costs.saved(found.mean_macs(costs)):.0%} of the work")


def usual_offers(known: Calibration | None, costs: Costs) -> list[Offer]:
    """Always the same options, in the same order."""
    return [_offer(options, known, costs) for options in _USUAL]


def trade_off(test: Outcomes, costs: Costs) -> dict[str, list[float]]:
    """The `top1` and `mean_macs` at each of many values of `min_confidence`."""
    # An unsure model's confidences may all fall between two of the round values.
    own = np.quantile(test.fine_confidence, np.linspace(0.05, 0.95, 19)).round(5)
    thresholds, every = np.union1d(_THRESHOLDS, own).tolist(), tuple(range(len(costs.macs)))
    found = [score(test, Policy(every, x, unknown_rate=UNKNOWN_RATE)) for x in thresholds]
    return {
        "min_confidence": thresholds,
        "top1": [float(x.right.mean()) for x in found],
        "mean_macs": [x.mean_macs(costs) for x in found],
    }


def _bootstrap(test: Outcomes, request: Request, costs: Costs) -> np.ndarray:
    """The top-1 and the mean work, [2, draws], of jobs that are drawn from images like these."""
    random, size, found = np.random.RandomState(0), sample_size(_JOB, request, costs), []
    for _ in range(_DRAWS):
        like = test.take(random.choice(test.images, test.images))
        sample = like.take(random.choice(like.images, size))
        rest = score(like, choose_policy(None, request, costs, sample=sample))
        gain = rest.right.mean() - like.fine_right[-1].mean()
        found.append([gain, rest.mean_macs(costs) - costs.macs[-1]])
    in_full = test.fine_right[-1].mean(), costs.macs[-1]  # As the sample runs.
    return (in_full + np.multiply(found, 1 - size / _JOB)).T


def early_exits(test: Outcomes, costs: Costs) -> Iterator[dict[str, Any]]:
    """Estimates what the usual values of `max_drop` give in a large job, its sample included.

    `macs_range` holds 90% of such jobs. A few images cannot show how often a sure answer changes,
    so for its upper end they are joined by one that does, as in the Clopper-Pearson interval.
    """
    pairs = zip(test, _SURE_AND_CHANGED, strict=True)
    worse = Outcomes(*(np.pad(x, [(0, 0), (0, 1)], constant_values=y) for x, y in pairs))
    for request in map(Request, (0.01, 0.02) if len(costs.macs) > 1 else ()):
        (top1, macs), (_, cautious) = (_bootstrap(x, request, costs) for x in (test, worse))
        low, high = np.quantile(macs, 0.05), np.quantile([macs, cautious], 0.95, axis=1).max()
        yield {
            "max_drop": request.max_drop,
            "job_images": _JOB,
            "top1": min(float(top1.mean()), 1.0),
            "mean_macs": float(macs.mean()),
            "macs_range": [float(low), float(high)],
        }
