"""What the usual promises and thresholds save, on a calibration's own images or on others."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fbjax.early_exit.promises import Calibration, Request, choose_policy
from fbjax.early_exit.rules import NOTHING, Policy
from fbjax.early_exit.runtime import Costs
from fbjax.early_exit.scoring import Outcomes, score
from fbjax.errors import CalibrationError

_USUAL: list[dict[str, Any]] = [
    *({"max_drop": x, **weak} for x in (0.01, 0.02, 0.05) for weak in ({}, {"on_average": True})),
    *({"min_accuracy": x} for x in (0.9, 0.95, 0.99)),
]
_TESTED = [Request(drop, on_average=weak) for drop in (0.01, 0.02) for weak in (True, False)]
_THRESHOLDS = [*np.linspace(0, 0.95, 20), 0.97, 0.98, 0.99, 0.995, 0.999]


class Offer(NamedTuple):
    """Options for `classify`, with what they do on the calibration images or why they cannot."""

    options: dict[str, Any]
    available: bool
    remark: str


def _offer(options: dict[str, Any], known: Calibration | None, costs: Costs) -> Offer:
    try:
        policy = choose_policy(known, Request(**options), costs)
    except CalibrationError as error:
        return Offer(options, False, error.lacks)
    assert known
    found = score(known.outcomes, policy)
    if "min_accuracy" in options:
        return Offer(options, True, f"answers {np.mean(found.levels != NOTHING):.0%} of the images")
    return Offer(options, True, f"saves {found.work_saved(costs):.0%} of the work")


def usual_offers(known: Calibration | None, costs: Costs) -> list[Offer]:
    """Always the same options, in the same order."""
    return [_offer(options, known, costs) for options in _USUAL]


def _point(test: Outcomes, policy: Policy, costs: Costs) -> dict[str, float]:
    found = score(test, policy)
    return {"top1": float(found.right.mean()), "mean_macs": found.mean_macs(costs)}


def trade_off(test: Outcomes, costs: Costs) -> dict[str, list[float]]:
    """The `top1` and `mean_macs` at each of many values of `min_confidence`."""
    # An unsure model's confidences may all fall between two of the round values.
    own = np.quantile(test.fine_confidence, np.linspace(0.05, 0.95, 19)).round(5)
    points = [
        {"min_confidence": x, **_point(test, Policy(tuple(range(len(costs.macs))), x), costs)}
        for x in np.union1d(_THRESHOLDS, own).tolist()
    ]
    return {name: [point[name] for point in points] for name in points[0]}


def early_exits(known: Calibration | None, test: Outcomes, costs: Costs) -> Iterator[dict]:
    """The `top1` and `mean_macs` under each usual `max_drop` that the calibration supports."""
    for request in _TESTED:
        with contextlib.suppress(CalibrationError):
            policy = choose_policy(known, request, costs)
            yield {
                "max_drop": request.max_drop,
                "on_average": request.on_average,
                "promise": policy.promise,
                "iterations": [t + 1 for t in policy.iterations],
                **_point(test, policy, costs),
            }
