"""One page about runs of any tasks."""

import importlib
from collections.abc import Sequence
from pathlib import Path

from fbjax.report.page import Section, write_page
from fbjax.report.saved_run import SavedRun
from fbjax.report.seeds import with_shared_names
from fbjax.system.errors import require
from fbjax.system.paths import local_path

# Each task, and the module that draws its runs.
_SECTIONS = {
    "classification": "fbjax.classification.report.section",
    "network": "fbjax.report.own_task",
    "pose": "fbjax.pose.report",
    **dict.fromkeys(("sorting", "addition", "agent"), "fbjax.modular.report"),
}


def report_section(runs: Sequence[SavedRun]) -> Section:
    """What draws these runs of one task."""
    if any("backbone" in run.settings for run in runs):
        return importlib.import_module("fbjax.photos.report")
    return importlib.import_module(_SECTIONS[runs[0].results["task"]])


def write_runs(out: Path, title: str, runs: Sequence[SavedRun]) -> None:
    """Writes a page. Runs of one name are shown as seeds of one setting."""
    by_task = {task: [run for run in runs if run.results["task"] == task] for task in _SECTIONS}
    sections = {task: report_section(own) for task, own in by_task.items() if own}
    write_page(out, title, runs, sections)


def write_report(out: str | Path, folders: Sequence[str | Path]) -> None:
    """Writes a page that shows these finished runs side by side.

    Runs that differ only in their seed are shown as a mean and a standard deviation.
    """
    require(folders, "Name at least one run's folder.")
    require(Path(out).suffix.lower() in (".html", ".htm"), f"{out} must end in .html.")
    runs = [SavedRun.read(local_path(folder)) for folder in folders]
    if len({run.name for run in runs}) < len(runs):
        runs = [run._replace(name=str(folder)) for run, folder in zip(runs, folders, strict=True)]
    title = runs[0].name if len(runs) == 1 else f"{len(runs)} runs"
    write_runs(local_path(out), title, with_shared_names(runs))
