"""The figures that the supervised tasks share. Runs of one name are seeds of one setting."""

from collections.abc import Iterator, Sequence

import numpy as np

from fbjax.networks.registry import is_recurrent
from fbjax.report import seeds
from fbjax.report.charts import Line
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
    return seeds.chart(f"Test {label} against cost", lines, cost, f"{label} (%)")


def _with_curves(runs: Sequence[SavedRun]) -> list[SavedRun]:
    return [run for run in runs if len(run.history) > 1]  # One point makes no curve.


def _begins_cheaply(run: SavedRun) -> bool:
    shares = run.settings.get("one_iteration_share"), run.settings.get("two_iteration_share")
    return any(shares) and is_recurrent(run.settings["network"]) and len(run.results["macs"]) > 1


def validation(
    runs: Sequence[SavedRun], key: str, label: str, axis: str, scale: float = 1
) -> Iterator[Picture]:
    """A validation figure during training: each iteration's for one run, and else the last's."""
    runs, lines = _with_curves(runs), []
    for run in runs:
        steps, scores = run.curve(key)
        by_iteration = scale * np.transpose(scores)
        if len(first_of_each_name(runs)) > 1:
            lines.append(Line(run.name, steps, by_iteration[-1]))
        else:
            lines += [Line(f"iteration {t}", steps, y) for t, y in enumerate(by_iteration, 1)]
    caption = f"Validation {label} during training"
    if any(map(_begins_cheaply, runs)):
        caption += ", which begins with fewer iterations at a time"
    if lines:
        yield seeds.chart(caption, lines, "Step", axis)


def training_loss(runs: Sequence[SavedRun]) -> Iterator[Picture]:
    """Its curve, if any run has one."""
    lines = [Line(run.name, *run.curve("loss")) for run in _with_curves(runs)]
    if lines:
        caption = "Training loss, averaged over the iterations trained"
        yield seeds.chart(caption, lines, "Step", "Loss")


def during_training(runs: Sequence[SavedRun], key: str, label: str) -> Iterator[Picture]:
    """The curves of a validation score in percent, and of the loss."""
    yield from validation(runs, key, label, f"{label} (%)", 100)
    yield from training_loss(runs)


def skipped(runs: Sequence[SavedRun]) -> Iterator[Table]:
    """The inputs that could not be used."""
    for run in first_of_each_name(runs):
        if run.results["skipped"]:
            caption = f"{run.name}: what was left out of the data"
            yield Table(caption, ["Cause"], [[x] for x in run.results["skipped"][:100]], True)
