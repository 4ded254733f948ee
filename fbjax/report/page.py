"""One self-contained HTML page about one run or several."""

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2

from fbjax.errors import require
from fbjax.report import classification, pose, sorting
from fbjax.report.charts import Picture, Table
from fbjax.report.curves import first_of_each_name
from fbjax.report.saved_run import SavedRun
from fbjax.storage import write_text

_TASKS = {"classification": classification, "pose": pose, "sorting": sorting}


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_text(item)}" for name, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _about(runs: Sequence[SavedRun]) -> Iterator[Table]:
    names = [run.name for run in runs]
    facts = (
        "steps",
        "train_seconds",
        "parameters",
        "images",
        "class_names",
        "hardware",
        "versions",
    )
    rows = [
        [fact.replace("_", " "), *(_text(run.results.get(fact, "")) for run in runs)]
        for fact in facts
        if any(fact in run.results for run in runs)
    ]
    yield Table("Training", ["", *names], rows)
    flags = dict.fromkeys(flag for run in runs for flag in run.settings)
    rows = [[flag, *(_text(run.settings.get(flag, "")) for run in runs)] for flag in flags]
    if len(runs) > 1:
        yield Table("Settings that differ", ["", *names], [r for r in rows if len(set(r[1:])) > 1])
    else:
        yield Table("Settings", ["", *names], rows)


def summary_table(run: SavedRun) -> Table:
    """A run's main figures."""
    return _TASKS[run.results["task"]].summary(run)


def write_page(out: Path, title: str, runs: Sequence[SavedRun]) -> None:
    """Draws the runs of each task together. Pictures are embedded, and all text is escaped."""
    parts: list[Picture | Table] = []
    for task, module in _TASKS.items():
        if same_task := [run for run in runs if run.results["task"] == task]:
            parts += [*module.parts(same_task), *_about(first_of_each_name(same_task))]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fbjax.report", "."), autoescape=True
    )
    environment.filters["base64"] = lambda png: base64.b64encode(png).decode()
    write_text(out, environment.get_template("page.html").render(title=title, parts=parts))


def write_report(out: str | Path, folders: Sequence[str | Path]) -> None:
    """Writes a page that shows these finished runs side by side."""
    require(folders, "Name at least one run's folder.")
    require(Path(out).suffix.lower() in (".html", ".htm"), f"{out} must end in .html.")
    runs = [SavedRun.read(Path(folder).expanduser()) for folder in folders]
    if len({run.name for run in runs}) < len(runs):
        runs = [run._replace(name=str(folder)) for run, folder in zip(runs, folders, strict=True)]
    title = runs[0].name if len(runs) == 1 else f"{len(runs)} runs"
    write_page(Path(out).expanduser(), title, runs)
