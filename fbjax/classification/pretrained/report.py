"""Accuracy against mean work, with its controls, for a run over a pretrained backbone."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fbjax.report.charts import COLOURS, Line, Picture, Table, line_chart, percent
from fbjax.report.saved_run import SavedRun

AXES = ("Mean multiply-adds for an image (G)", "Test top-1 (%)")


def giga(macs: float) -> str:
    """Multiply-adds in units of 10 ** 9."""
    return f"{macs / 1e9:.2f}" if macs >= 1e8 else f"{macs / 1e9:.2g}"


def _promise(row: Mapping[str, Any]) -> str:
    return f"max_drop={row['max_drop']}" + ", on_average" * row["on_average"]


def with_sizes(table: Table, run: SavedRun) -> Table:
    """The summary, with each iteration's size, and its own cost where it can run alone."""
    results, state = run.results, run.settings["state"]
    columns = zip(
        table.rows, results["sizes"], results["macs" if state else "size_macs"], strict=True
    )
    rows = [[row[0], size, giga(macs), *row[2:]] for row, size, macs in columns]
    cost = "G multiply-adds so far" if state else "G multiply-adds"
    return Table(table.caption, [table.header[0], "Pixels", cost, *table.header[2:]], rows)


def early_exits(run: SavedRun, states: tuple[bool, ...]) -> Table:
    """What each promise that the calibration supports gives on the test images."""
    sizes = run.results["sizes"]
    rows = [
        [
            _promise(row),
            "on" if row["state"] else "off",
            ", ".join(str(sizes[t - 1]) for t in row["iterations"]),
            giga(row["mean_macs"]),
            percent(row["top1"]),
        ]
        for row in run.results["early_exit"]
        if row["state"] in states
    ]
    held_out = run.results["images"]["calibration"]
    basis = f"on {held_out:,} held-out images" if held_out else "by cross-validation"
    header = ["Promise", "State", "Pixels", "Mean G multiply-adds", "Top-1"]
    return Table(f"{run.name}: early exit on the test images, calibrated {basis}", header, rows)


def trade_off_lines(results: Mapping[str, Any]) -> list[Line]:
    """The cascade with its state off and on, as the threshold moves, and each size alone."""

    def line(label: str, macs: Any, top1: Any, **style: Any) -> Line:
        return Line(label, np.divide(macs, 1e9), np.multiply(top1, 100), style)

    off, on = (results["trade_off"][name] for name in ("stateless", "stateful"))
    alone = results["size_macs"], results["stateless_top1"]
    return [
        line("Early exit, state off", off["mean_macs"], off["top1"]),
        line("Early exit, state on", on["mean_macs"], on["top1"], linestyle="--"),
        line("Each size alone", *alone, color=COLOURS[-1], linestyle="none"),
    ]


def parts(run: SavedRun) -> Iterator[Picture | Table]:
    """The promises, the figure, and the controls."""
    results = run.results
    if results["early_exit"]:
        yield early_exits(run, (False, True))
    caption = f"{run.name}: top-1 against mean work, as the threshold for stopping moves"
    yield line_chart(caption, trade_off_lines(results), *AXES)
    columns = (results[key] for key in ("sizes", "size_macs", "stateless_top1", "stateful_top1"))
    rows = [[n, giga(macs), *map(percent, top1)] for n, macs, *top1 in zip(*columns, strict=True)]
    header = ["Pixels", "G multiply-adds", "This size alone", "With the state of the smaller ones"]
    yield Table(f"{run.name}: test top-1 with the state off and on", header, rows)
