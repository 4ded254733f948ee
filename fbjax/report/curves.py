"""The figures that classification and pose share. Runs of one name are seeds of one setting."""

from collections.abc import Iterator, Sequence

import numpy as np

from fbjax.networks.registry import is_recurrent
from fbjax.report.charts import Line, line_chart
from fbjax.report.parts import Picture, Table
from fbjax.report.saved_run import SavedRun


def first_of_each_name(runs: Sequence[SavedRun]) -> list[SavedRun]:
    """One seed of each setting."""
    return [next(r for r in runs if r.name == name) for name in dict.fromkeys(r.name for r in runs)]


def against_cost(runs: Sequence[SavedRun], key: str, label: str) -> Picture:
    """A test figure against multiply-adds."""
    lines = [
        Line(run.name, np.divide(run.results["macs"], 1e6), np.multiply(run.results[key], 100))
        for run in runs
    ]
    cost = "Multiply-adds so far (millions)"
    return line_chart(f"Test {label} against cost", lines, cost, f"{label} (%)")


def during_training(runs: Sequence[SavedRun], key: str, label: str) -> Iterator[Picture | Table]:
    """The validation figure, the loss, and the inputs that could not be used."""
    if stepped := [run for run in runs if len(run.history) > 1]:  # One point makes no curve.
        yield from _curves(stepped, key, label)
    for run in runs:
        if skipped := run.results["skipped"]:
            caption = f"{run.name}: what was left out of the data"
            yield Table(caption, ["Cause"], [[message] for message in skipped[:100]], True)


def _curves(runs: Sequence[SavedRun], key: str, label: str) -> Iterator[Picture]:
    lines = []
    for run in runs:
        steps, scores = run.curve(key)
        by_iteration = 100 * np.transpose(scores)
        if len(runs) > 1:
            lines.append(Line(run.name, steps, by_iteration[-1]))
        else:
            lines += [Line(f"iteration {t}", steps, y) for t, y in enumerate(by_iteration, 1)]
    caption = f"Validation {label} during training"
    shares = ("one_iteration_share", "two_iteration_share")
    staged = [run for run in runs if any(map(run.settings.get, shares))]
    if any(is_recurrent(run.settings["network"]) and run.results["macs"][1:] for run in staged):
        caption += ", which begins with fewer iterations at a time"
    yield line_chart(caption, lines, "Step", f"{label} (%)")
    losses = [Line(run.name, *run.curve("loss")) for run in runs]
    yield line_chart("Training loss, averaged over the iterations trained", losses, "Step", "Loss")
