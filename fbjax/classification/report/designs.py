"""A run with its state off and on, and at each size if it has several."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fbjax.report.charts import COLOURS, Line
from fbjax.report.parts import Table, percent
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


def trade_off_lines(results: Mapping[str, Any], scale: float) -> list[Line]:
    """Early exit in each design as the threshold moves, and the answers without it."""

    def line(label: str, macs: Any, top1: Any, **style: Any) -> Line:
        return Line(label, np.divide(macs, scale), np.multiply(top1, 100), style)

    on, dots = results["trade_off"]["stateful"], {"color": COLOURS[-1], "linestyle": "none"}
    if not (off := results["trade_off"].get("stateless")):
        each = line("Each iteration", results["macs"], results["top1"], **dots)
        return [line("Early exit", on["mean_macs"], on["top1"]), each]
    return [
        line("Early exit, state off", off["mean_macs"], off["top1"]),
        line("Early exit, state on", on["mean_macs"], on["top1"], linestyle="--"),
        line("Each size alone", results["size_macs"], results["stateless_top1"], **dots),
    ]


def state_controls(run: SavedRun) -> Table:
    """Each size with the state off and on."""
    results = run.results
    columns = (results[key] for key in ("sizes", "size_macs", "stateless_top1", "stateful_top1"))
    rows = [[n, giga(macs), *map(percent, top1)] for n, macs, *top1 in zip(*columns, strict=True)]
    header = ["Pixels", "G multiply-adds", "This size alone", "With the state of the smaller ones"]
    return Table(f"{run.name}: test top-1 with the state off and on", header, rows)
