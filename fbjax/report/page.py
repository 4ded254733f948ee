"""One self-contained HTML page about one run or several."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import jinja2

from fbjax.report.curves import first_of_each_name
from fbjax.report.parts import Part, Table
from fbjax.report.saved_run import SavedRun
from fbjax.storage.files import write_text
from fbjax.system.errors import printable

_FACTS = ("steps", "train_seconds", "parameters", "images", "class_names", "hardware", "versions")


class Section(Protocol):
    """A task's part of the report. A module with these two functions is one."""

    def summary(self, run: SavedRun) -> Table:
        """A run's main figures."""

    def parts(self, runs: Sequence[SavedRun]) -> Iterator[Part]:
        """The tables and figures that compare these runs."""


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_text(item)}" for name, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _about(runs: Sequence[SavedRun]) -> Iterator[Table]:
    names = [run.name for run in runs]
    rows = [
        [fact.replace("_", " "), *(_text(run.results.get(fact, "")) for run in runs)]
        for fact in _FACTS
        if any(fact in run.results for run in runs)
    ]
    yield Table("Training", ["", *names], rows, folded=True)
    flags = dict.fromkeys(flag for run in runs for flag in run.settings)
    rows = [[flag, *(_text(run.settings.get(flag, "")) for run in runs)] for flag in flags]
    if len(runs) > 1:
        yield Table("Settings that differ", ["", *names], [r for r in rows if len(set(r[1:])) > 1])
    else:
        yield Table("Settings", ["", *names], rows, folded=True)


def write_page(
    out: Path, title: str, runs: Sequence[SavedRun], sections: Mapping[str, Section]
) -> None:
    """Draws the runs of each task together. Pictures are embedded, and all text is escaped."""
    parts: list[Part] = []
    for task, section in sections.items():
        if same_task := [run for run in runs if run.results["task"] == task]:
            parts += [*section.parts(same_task), *_about(first_of_each_name(same_task))]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fbjax.report", "."),
        autoescape=True,
        finalize=lambda x: printable(x) if type(x) is str else x,
    )
    environment.filters["base64"] = lambda image: base64.b64encode(image).decode()
    write_text(out, environment.get_template("page.html").render(title=title, parts=parts))
