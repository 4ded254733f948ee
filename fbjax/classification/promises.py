"""Which of the usual promises a calibration supports, and what each would give."""

from typing import Any, NamedTuple

import numpy as np

from fbjax.classification.policy import Calibration, Costs, Request, choose_policy, stops
from fbjax.errors import CalibrationError

_USUAL: list[dict[str, Any]] = [
    *({"max_drop": x, **weak} for x in (0.01, 0.02, 0.05) for weak in ({}, {"on_average": True})),
    *({"min_accuracy": x} for x in (0.9, 0.95, 0.99)),
]


class Offer(NamedTuple):
    """Options for `classify`, with what they do on the calibration images or why they cannot."""

    options: dict[str, Any]
    available: bool
    remark: str


def _offer(options: dict[str, Any], known: Calibration | None, costs: Costs) -> Offer:
    try:
        policy = choose_policy(Request(**options), known, costs, len(costs.macs))
    except CalibrationError as error:
        return Offer(options, False, error.lacks)
    assert known
    fine, _, coarse, _ = known.outcomes
    if "min_accuracy" in options:
        answered = np.mean(np.maximum(fine[-1], coarse[-1]) >= policy.answer_at)
        return Offer(options, True, f"answers {answered:.0%} of the images")
    macs = costs.along(policy.iterations)[stops(fine, policy.iterations, policy.stop_at)].mean()
    saved = 1 - macs / max(costs.of_answer(len(costs.macs) - 1), 1)
    return Offer(options, True, f"saves {saved:.0%} of the work")


def usual_offers(known: Calibration | None, costs: Costs) -> list[Offer]:
    """Always the same options, in the same order."""
    return [_offer(options, known, costs) for options in _USUAL]
