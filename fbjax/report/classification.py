"""A report's tables and figures for classification runs."""

from collections.abc import Iterator, Sequence

import numpy as np

from fbjax.report.charts import Line, Picture, Table, line_chart, percent
from fbjax.report.saved_run import SavedRun

_COLUMNS = {"top1": "Top-1", "top5": "Top-5", "coarse_top1": "Coarse", "compliance": "Compliance"}


def summary(run: SavedRun) -> Table:
    """The test figures of each iteration."""
    results = run.results
    keys = list(_COLUMNS)[: 4 if results["groups"] else 2]
    rows = [
        [t + 1, f"{macs / 1e6:.1f}", *(percent(results[key][t]) for key in keys)]
        for t, macs in enumerate(results["macs"])
    ]
    caption = f"{run.name}: % of the {results['images']['test']:,} test images of {results['data']}"
    return Table(caption, ["Iteration", "M multiply-adds", *(_COLUMNS[key] for key in keys)], rows)


def _against_cost(runs: Sequence[SavedRun], key: str) -> list[Line]:
    return [
        Line(run.name, np.divide(run.results["macs"], 1e6), np.multiply(run.results[key], 100))
        for run in runs
    ]


def _validation_curves(runs: Sequence[SavedRun]) -> Iterator[Line]:
    for run in runs:
        steps, top1 = run.curve("val_top1")
        by_iteration = 100 * np.transpose(top1)
        if len(runs) > 1:
            yield Line(run.name, steps, by_iteration[-1])
        else:
            yield from (Line(f"iteration {t}", steps, y) for t, y in enumerate(by_iteration, 1))


def parts(runs: Sequence[SavedRun]) -> Iterator[Picture | Table]:
    """The test figures, then the curves."""
    yield from map(summary, runs)
    cost = "Multiply-adds for an image so far (millions)"
    yield line_chart(
        "Test accuracy after each iteration", _against_cost(runs, "top1"), cost, "Top-1 (%)"
    )
    if grouped := [run for run in runs if run.results["groups"]]:
        caption = "Test compliance: how often the group is right when the class is wrong"
        yield line_chart(caption, _against_cost(grouped, "compliance"), cost, "Compliance (%)")
    curves = list(_validation_curves(runs))
    yield line_chart("Validation accuracy during training", curves, "Step", "Top-1 (%)")
    losses = [Line(run.name, *run.curve("loss")) for run in runs]
    yield line_chart("Training loss, summed over the iterations trained", losses, "Step", "Loss")
    for run in runs:
        if skipped := run.results["skipped"]:
            caption = f"{run.name}: {len(skipped)} files were skipped"
            yield Table(caption, ["Cause"], [[message] for message in skipped[:100]])
