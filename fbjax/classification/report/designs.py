"""What differs in the report of a run over a backbone, which has a size for each iteration."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fbjax.early_exit.runtime import Costs
from fbjax.report.charts import COLOURS, Line
from fbjax.report.parts import Table
from fbjax.report.saved_run import SavedRun


def answer_macs(results: Mapping[str, Any]) -> list[int]:
    """The least work that gives each iteration's answer."""
    costs = Costs(results["macs"], results["follows"])
    return [costs.of_answer(t) for t in range(len(costs.macs))]


def curve(results: Mapping[str, Any]) -> dict[str, list[float]] | None:
    """Early exit as the threshold moves, if the run recorded that."""
    return next(iter(results["trade_off"].values()), None)


def look_names(results: Mapping[str, Any]) -> list[str]:
    """Each iteration's size in pixels, and whether it is a closer look."""
    *first, last = map(str, results["sizes"])
    return [*first, last + ", closer" * results["closer"]]


def giga(macs: float) -> str:
    """Multiply-adds in units of 10 ** 9."""
    return f"{macs / 1e9:.2f}" if macs >= 1e8 else f"{macs / 1e9:.2g}"


def with_sizes(table: Table, run: SavedRun) -> Table:
    """The summary, with each iteration's size and the work of its answer."""
    columns = zip(table.rows, look_names(run.results), answer_macs(run.results), strict=True)
    rows = [[row[0], size, giga(macs), *row[2:]] for row, size, macs in columns]
    header = [table.header[0], "Pixels", "G multiply-adds", *table.header[2:]]
    return Table(table.caption, header, rows)


def trade_off_lines(results: Mapping[str, Any], scale: float) -> list[Line]:
    """Early exit as the threshold moves, and the answers without it."""

    def line(label: str, macs: Any, top1: Any, **style: Any) -> Line:
        return Line(label, np.divide(macs, scale), np.multiply(top1, 100), style)

    moving, style = curve(results), {"color": COLOURS[-1], "linestyle": "none"}
    assert moving
    each = line("No early exit", answer_macs(results), results["top1"], **style)
    return [line("Early exit", moving["mean_macs"], moving["top1"]), each]
