"""What early exit gains on the test images."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fbjax.classification.calibration import Outcomes
from fbjax.classification.policy import Calibration, Costs, Policy, Request, choose_policy, stops
from fbjax.errors import CalibrationError

_THRESHOLDS = [*np.linspace(0, 0.95, 20), 0.97, 0.98, 0.99, 0.995, 0.999]
_REQUESTS = [Request(drop, on_average=weak) for drop in (0.01, 0.02) for weak in (True, False)]


class Cascade(NamedTuple):
    """One design's calibration, and its outcomes on the test images."""

    calibration: Calibration | None
    test: Outcomes
    costs: Costs

    def score(self, policy: Policy) -> dict[str, float]:
        """The test images' top-1 and mean multiply-adds."""
        ends = stops(self.test.fine_confidence, policy.iterations, policy.stop_at)
        return {
            "top1": float(self.test.fine_right[ends, np.arange(len(ends))].mean()),
            "mean_macs": float(self.costs.along(policy.iterations)[ends].mean()),
        }

    def trade_off(self) -> dict[str, list[float]]:
        """`score` at each of many values of `min_confidence`."""
        every = tuple(range(len(self.costs.macs)))
        # An unsure model's confidences may all fall between two of the round values.
        own = np.quantile(self.test.fine_confidence, np.linspace(0.05, 0.95, 19)).round(5)
        thresholds = np.union1d(_THRESHOLDS, own).tolist()
        points = [{"min_confidence": x, **self.score(Policy(every, x))} for x in thresholds]
        return {name: [float(point[name]) for point in points] for name in points[0]}

    def early_exits(self) -> Iterator[dict[str, Any]]:
        """`score` under each usual promise that the calibration supports."""
        for request in _REQUESTS:
            try:
                policy = choose_policy(request, self.calibration, self.costs, len(self.costs.macs))
            except CalibrationError:
                continue
            yield {
                "max_drop": request.max_drop,
                "on_average": request.on_average,
                "promise": policy.promise,
                "iterations": [t + 1 for t in policy.iterations],
                **self.score(policy),
            }
