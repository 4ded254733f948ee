"""Runs the comparison behind a table or figure of the papers. The same command again resumes it.

python -m experiments.study [--scale=small] [--source=PATH] STUDY... [-- FLAG...]

Flags after -- go to every run.
"""

import importlib
import json
import logging
from pathlib import Path
from typing import Any

import jax

from experiments.command import Command, run
from experiments.suites import Suite, read_suites
from fbjax.errors import require
from fbjax.paths import local_path
from fbjax.report.saved_run import SavedRun
from fbjax.storage import write_text
from fbjax.tasks import write_runs

_log = logging.getLogger("fbjax.study")


def _record(path: Path, run: SavedRun, root: Path) -> None:
    """Enough to draw the run's tables and curves, and small enough to commit."""
    results = {key: value for key, value in run.results.items() if key != "class_names"}
    settings = {  # Other runs are named from the study's folder on, wherever that was.
        key: value.replace(str(root), root.name) if isinstance(value, str) else value
        for key, value in run.settings.items()
    }
    content = json.dumps({"settings": settings, "results": results, "history": run.history})
    rounded = json.loads(content, parse_float=lambda text: float(f"{float(text):.5g}"))
    write_text(path, json.dumps(rounded) + "\n")


def _train(suite: Suite, name: str, seed: int, values: Any, extra: list[str]) -> SavedRun:
    """Trains a run, after those that it needs. Studies that name the same run share it."""
    root = local_path(values.workdir) / f"{suite.name}_{values.scale}"
    folder, flags = root / name / f"seed{seed}", suite.flags(name, values.scale)
    needed = {other: root / other / "seed0" for other in suite.needs(name, values.scale)}
    for other in needed:
        _train(suite, other, 0, values, extra)
    _log.info("\n%s, seed %d", name, seed)
    trainer = importlib.import_module(f"experiments.{suite.command}")
    given = [flag for flag in ("source", "data_dir") if values[flag].value]
    data = [f"--{x}={values[x].value}" for x in given if x in trainer.build_command().values]
    arguments = [
        *(flag.format(**needed) for flag in flags),
        f"--seed={seed}",
        f"--workdir={folder}",
    ]
    trainer.main(arguments + data + extra)
    jax.clear_caches()
    saved = SavedRun.read(folder)._replace(name=name)
    if values.record:
        path = local_path(values.record) / root.name / f"{name}.seed{seed}.json"
        _record(path, saved, root)
    return saved


def main(arguments: list[str]) -> None:
    """Runs the command."""
    suites = {study: suite for suite in read_suites() for study in suite.studies}
    listing = "".join(f"  {name:<22}{suite.studies[name][0]}\n" for name, suite in suites.items())
    command = Command(f"{__doc__}\n{listing}")
    command.flag("scale", str, "small", "'paper' for the paper's models, or 'small' for two cores.")
    command.flag("workdir", str, "runs/studies", "The folder for the runs and each study's page.")
    command.flag("source", str, "", "The data, as the training command takes it.")
    command.flag("data_dir", str, "", "The TFDS cache.")
    command.flag("record", str, "", "A folder that gets a copy of each run's results.")
    end = [*arguments, "--"].index("--")
    studies, values, extra = command.parse(arguments[:end]), command.values, arguments[end + 1 :]
    require(studies, "Name a study. --help lists them.")
    for study in studies:
        require(study in suites, f"There is no study {study!r}. --help lists them.")
        require(values.scale in suites[study].scales, f"{study} has no scale {values.scale!r}.")
    for study in studies:
        suite, names = suites[study], suites[study].runs_of(study, values.scale)
        seeds = sorted(
            (seed, i) for i, name in enumerate(names) for seed in range(suite.seeds.get(name, 1))
        )
        runs = [_train(suite, names[index], seed, values, extra) for seed, index in seeds]
        page = local_path(values.workdir) / f"{study}_{values.scale}.html"
        write_runs(page, suite.studies[study][0], runs)
        print(f"Study: {page}")


if __name__ == "__main__":
    run(main)
