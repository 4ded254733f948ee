"""Runs that differ only in their seed, shown as a mean and a standard deviation."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fbjax.report.charts import Line, line_chart
from fbjax.report.parts import Picture, Table
from fbjax.report.saved_run import SavedRun

_OF_NO_EFFECT = ("seed", "preset", "checkpoint_every", "log_every")


def with_shared_names(runs: Sequence[SavedRun]) -> list[SavedRun]:
    """The runs, with one name for those that have the same settings and data and other seeds."""
    groups: list[list[int]] = []

    def identity(run: SavedRun) -> object:
        settings = {k: x for k, x in run.settings.items() if k not in _OF_NO_EFFECT}
        return run.results["task"], run.trained_with, settings

    for index, run in enumerate(runs):
        for group in groups:
            taken = {runs[i].settings["seed"] for i in group}
            if identity(runs[group[0]]) == identity(run) and run.settings["seed"] not in taken:
                group.append(index)
                break
        else:
            groups.append([index])
    named = list(runs)
    for group in (group for group in groups if len(group) > 1):
        others = "1 other seed" if len(group) == 2 else f"{len(group) - 1} other seeds"
        for index in group:
            named[index] = runs[index]._replace(name=f"{runs[group[0]].name} and {others}")
    return named


def tables(
    runs: Sequence[SavedRun],
    figures: Callable[[SavedRun], Mapping[str, Sequence[float]]],
    form: str = "{:.2f}",
    rows: Callable[[SavedRun], Mapping[str, Sequence[object]]] | None = None,
) -> Iterator[Table]:
    """A table for each name that several runs share.

    Args:
      figures: Gives a run's columns, by their headers.
      rows: Gives the header and the cells of the first column. By default those are the iterations.
    """
    for name in dict.fromkeys(run.name for run in runs):
        own = [run for run in runs if run.name == name]
        if len(own) < 2:
            continue
        columns: dict[str, Any] = {}
        for header in figures(own[0]):
            values = np.array([figures(run)[header] for run in own])
            pairs = zip(values.mean(0), values.std(0, ddof=1), strict=True)
            columns[header] = [f"{form.format(mean)} ± {form.format(sd)}" for mean, sd in pairs]
        count = len(next(iter(columns.values())))
        columns = {**(rows(own[0]) if rows else {"Iteration": range(1, count + 1)}), **columns}
        caption = f"{name}: the mean and the standard deviation of {len(own)} seeds"
        yield Table(caption, list(columns), list(zip(*columns.values(), strict=True)))


def chart(caption: str, lines: Sequence[Line], x: str, y: str) -> Picture:
    """`line_chart`, in which lines of one label become their mean, in a band of one deviation."""
    merged = []
    for label in dict.fromkeys(line.label for line in lines):
        own = [line for line in lines if line.label == label]
        if len(own) > 1 and all(np.array_equal(line.x, own[0].x) for line in own):
            values = np.array([line.y for line in own])
            own = [own[0]._replace(y=values.mean(0), spread=values.std(0, ddof=1))]
        merged += own
    return line_chart(caption, merged, x, y)
