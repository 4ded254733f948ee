"""A report's tables and figures for agents: the paper's Figures 8 to 13, and a trace."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fbjax.report import seeds
from fbjax.report.charts import COLOURS, Line, line_chart
from fbjax.report.parts import Picture, Table, percent
from fbjax.report.saved_run import SavedRun, named_by_seed

_STEPS = {"steps_by_length": "Mean steps", "reference_steps_by_length": "The reference's"}


def summary(run: SavedRun) -> Table:
    """The share of fresh problems that came out exactly right, by length."""
    results = run.results
    verdict = "converged" if results["converged"] else f"did not converge ({results['outcome']})"
    caption = (
        f"{run.name}: {verdict} in {results['train_seconds']:.0f} s, {results['steps']:,} steps"
    )
    if "mistakes" in results:
        wrong = sum(results["mistakes"].values())
        # Only a built-in problem's cases are known to cover all that its networks can meet.
        clear = "right on all its cases" if results["task"] == "agent" else "proved for any length"
        caption += f"; wrong on {wrong} of its possible inputs" if wrong else f"; {clear}"
    steps = {name: results[key] for key, name in _STEPS.items() if key in results}
    rows = [
        [
            length,
            results["lists_by_length"][length],
            percent(share),
            *(f"{means[length]:.1f}" for means in steps.values()),
        ]
        for length, share in results["accuracy_by_length"].items()
    ]
    return Table(caption, ["Length", "Fresh problems", "Exactly right (%)", *steps], rows)


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_cell, value))
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _trace(run: SavedRun) -> Table:
    columns = run.results["trace_columns"]
    rows = [list(map(_cell, row)) for row in run.results["trace"]]
    return Table(f"{run.name}: one problem, after each action", ["Action", *columns], rows)


def curves(runs: Sequence[SavedRun], y: str, x: str) -> list[Line]:
    """A line for each run. Runs of one name, such as seeds, share a colour and a legend entry."""
    return [Line(run.name, *run.curve(y, x), {"marker": None, "linewidth": 1.1}) for run in runs]


def module_losses(run: SavedRun) -> list[Line]:
    """Each module's loss against its own updates. A policy gradient's loss means nothing."""
    lines, rewarded = [], run.curve("reward")[1]
    for key in dict.fromkeys(key for row in run.history for key in row if key.startswith("loss/")):
        if rewarded and key == "loss/controller":
            continue
        steps, losses = run.curve(key)
        start = max((row["step"] for row in run.history if row["step"] < steps[0]), default=0)
        own_steps = [step - start for step in steps]
        lines.append(Line(key.removeprefix("loss/"), own_steps, losses, {"marker": None}))
    return lines


def by_length(runs: Sequence[SavedRun]) -> list[Line]:
    """Accuracy against length: for runs of one name, their mean."""
    lines = []
    for name in dict.fromkeys(run.name for run in runs):
        tables = [run.results["accuracy_by_length"] for run in runs if run.name == name]
        shares = [100 * np.mean([table[length] for table in tables]) for length in tables[0]]
        lines.append(Line(name, list(map(int, tables[0])), shares))
    return lines


def time_by_length(runs: Sequence[SavedRun]) -> list[Line]:
    """Each regime's median training time. A cross marks each run that did not converge."""
    lines = []
    for index, regime in enumerate(dict.fromkeys(run.settings["regime"] for run in runs)):
        own = [run for run in runs if run.settings["regime"] == regime]
        points = np.array([[run.settings["length"], run.results["train_seconds"]] for run in own])
        lengths = sorted({run.settings["length"] for run in own})
        medians = [np.median(points[points[:, 0] == length, 1]) for length in lengths]
        lines.append(Line(regime, lengths, medians, {"color": COLOURS[index]}))
        if len(failed := points[[not run.results["converged"] for run in own]]):
            crosses = {"color": "black", "linestyle": "", "marker": "x", "markersize": 7}
            lines.append(
                Line("not converged", [int(n) for n in failed[:, 0]], failed[:, 1], crosses)
            )
    return lines


def parts(runs: Sequence[SavedRun]) -> Iterator[Picture | Table]:
    """The test figures, then the curves."""

    def accuracy(run: SavedRun) -> dict[str, list[float]]:
        return {"Exactly right (%)": [100 * x for x in run.results["accuracy_by_length"].values()]}

    yield from seeds.tables(
        runs, accuracy, rows=lambda x: {"Length": x.results["accuracy_by_length"]}
    )
    yield from map(summary, named_by_seed(runs))
    yield line_chart("Accuracy by length", by_length(runs), "Length", "Exactly right (%)")
    if "trace" in runs[0].results:
        yield _trace(runs[0])
    if len({run.settings["length"] for run in runs}) > 1:
        yield line_chart("Training time", time_by_length(runs), "Longest problem", "Seconds", "y")
    if not (runs := [run for run in runs if len(run.history) > 1]):  # One point makes no curve.
        return
    for x, label in (("seconds", "Seconds"), ("step", "Updates")):
        caption = f"Error of what is being trained, against {label.lower()}"
        yield line_chart(caption, curves(runs, "error", x), label, "Error rate")
    gradients = curves(runs, "gradient", "step")
    yield line_chart("Gradient size", gradients, "Updates", "Mean absolute gradient", "y")
    if rewarded := [run for run in runs if run.curve("reward")[1]]:
        rewards = curves(rewarded, "reward", "step")
        yield line_chart("Reward in training", rewards, "Updates", "Mean reward of an attempt")
    for run in runs[:4]:
        if losses := module_losses(run):
            caption = f"{run.name}: loss of each module"
            yield line_chart(caption, losses, "The module's updates", "Loss", "y")
