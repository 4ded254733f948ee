"""What differs in the report of a run over a backbone, which has a size for each iteration."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fbjax.report.charts import COLOURS, Line
from fbjax.report.parts import Table
from fbjax.report.saved_run import SavedRun


def has_state(run: SavedRun) -> bool:
    """Whether each iteration needs the one before. Only over a backbone may it not."""
    return run.settings.get("state", True)


def giga(macs: float) -> str:
    """Multiply-adds in units of 10 ** 9."""
    return f"{macs / 1e9:.2f}" if macs >= 1e8 else f"{macs / 1e9:.2g}"


def with_sizes(table: Table, run: SavedRun) -> Table:
    """The summary, with each iteration's size, and its own cost where it can run alone."""
    results, state = run.results, has_state(run)
    columns = zip(
        table.rows, results["sizes"], results["macs" if state else "size_macs"], strict=True
    )
    rows = [[row[0], size, giga(macs), *row[2:]] for row, size, macs in columns]
    cost = "G multiply-adds so far" if state else "G multiply-adds"
    return Table(table.caption, [table.header[0], "Pixels", cost, *table.header[2:]], rows)


def trade_off_lines(results: Mapping[str, Any], scale: float, state: bool) -> list[Line]:
    """Early exit as the threshold moves, and the answers without it."""

    def line(label: str, macs: Any, top1: Any, **style: Any) -> Line:
        return Line(label, np.divide(macs, scale), np.multiply(top1, 100), style)

    curve = results["trade_off"]["stateful" if state else "stateless"]
    label, macs = ("Each iteration", "macs") if state else ("Each size alone", "size_macs")
    each = line(label, results[macs], results["top1"], color=COLOURS[-1], linestyle="none")
    return [line("Early exit", curve["mean_macs"], curve["top1"]), each]
