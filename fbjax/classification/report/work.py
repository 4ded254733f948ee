"""The work that a run's answers take, with and without early exit."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fbjax.inference.early_exit.runtime import Costs
from fbjax.report.charts import COLOURS, Line


def answer_macs(results: Mapping[str, Any]) -> list[int]:
    """The least work that gives each iteration's answer."""
    costs = Costs(results["macs"], results["follows"])
    return [costs.of_answer(t) for t in range(len(costs.macs))]


def curve(results: Mapping[str, Any]) -> dict[str, list[float]] | None:
    """Early exit as the threshold moves, if the run recorded that."""
    return next(iter(results["trade_off"].values()), None)


def trade_off_lines(results: Mapping[str, Any], scale: float) -> list[Line]:
    """Early exit as the threshold moves, and the answers without it."""

    def line(label: str, macs: Any, top1: Any, **style: Any) -> Line:
        return Line(label, np.divide(macs, scale), np.multiply(top1, 100), style)

    moving, style = curve(results), {"color": COLOURS[-1], "linestyle": "none"}
    assert moving
    each = line("No early exit", answer_macs(results), results["top1"], **style)
    return [line("Early exit", moving["mean_macs"], moving["top1"]), each]
