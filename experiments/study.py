"""Runs the comparison behind a table or figure of the papers. The same command again resumes it.

python -m experiments.study [--scale=small] [--source=PATH] STUDY... [-- FLAG...]

`all` stands for every study of Feedback Networks, the most important first. Flags after -- go to
every run.
"""

import importlib
import json
import logging
import math
import operator
from pathlib import Path
from typing import Any

import jax

from experiments.suites import Suite, read_suites
from fbjax.api.reports import write_runs
from fbjax.cli.command import Command
from fbjax.cli.process import run
from fbjax.report.saved_run import SavedRun
from fbjax.storage.files import write_text
from fbjax.system.errors import StoppedError, require
from fbjax.system.paths import local_path
from fbjax.training.interrupts import is_out_of_time, time_limit
from fbjax.training.run_folder import check_settings

_log = logging.getLogger("fbjax.study")
_WITHOUT_DOWNLOAD = ("cars", "pose")
_LONG_LISTS = ("class_names", "class_images", "suspects")


def _record(path: Path, run: SavedRun, root: Path) -> None:
    """Enough to draw the run's tables and curves, and small enough to commit."""
    results = {key: value for key, value in run.results.items() if key not in _LONG_LISTS}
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
    folder, flags, needed = root / name / f"seed{seed}", suite.flags(name, values.scale), {}
    for other in suite.needs(name, values.scale):
        its_seed = min(seed, suite.count_seeds(other, values.scale) - 1)
        _train(suite, other, its_seed, values, extra)
        needed[other] = root / other / f"seed{its_seed}"
    _log.info("\n%s, seed %d", name, seed)
    trainer = importlib.import_module(f"experiments.{suite.command}")
    given = {"source": _own_source(suite, values) or values.source, "data_dir": values.data_dir}
    command = trainer.build_command()
    data = [f"--{name}={x}" for name, x in given.items() if x and name in command.values]
    own = [*(flag.format(**needed) for flag in flags), f"--seed={seed}", f"--workdir={folder}"]
    command.parse(arguments := own + data + extra)
    check_settings(folder, command.settings())  # A run with others, as from a trial, would resume.
    trainer.main(arguments)
    jax.clear_caches()
    saved = SavedRun.read(folder)._replace(name=name)
    if values.record:
        path = local_path(values.record) / root.name / f"{name}.seed{seed}.json"
        _record(path, saved, root)
    return saved


def _own_source(suite: Suite, values: Any) -> str:
    return values[f"{suite.name}_source"].value if suite.name in _WITHOUT_DOWNLOAD else ""


def _every_study(suites: dict[str, Suite], values: Any) -> list[str]:
    """The studies of Feedback Networks that have this scale and their data."""
    at_scale = [study for study, suite in suites.items() if suite.runs_of(study, values.scale)]
    studies = [study for study in at_scale if suites[study].name == "cifar"]
    require(studies, f"There is no scale {values.scale!r}.")
    for name in (name for name in _WITHOUT_DOWNLOAD if name in at_scale):
        if _own_source(suites[name], values):
            studies.append(name)
        else:
            _log.info("Leaving out the study %s, which needs --%s_source.", name, name)
    return studies


def _run_study(suite: Suite, study: str, values: Any, extra: list[str]) -> None:
    """Every run has its first seed before any has its second."""
    scale, names = values.scale, suite.runs_of(study, values.scale)
    seeds = [(seed, name) for name in names for seed in range(suite.count_seeds(name, scale))]
    seeds.sort(key=operator.itemgetter(0))
    runs = [_train(suite, name, seed, values, extra) for seed, name in seeds]
    page = local_path(values.workdir) / f"{study}_{scale}.html"
    write_runs(page, suite.studies[study][0], runs)
    print(f"Study: {page}")


def main(arguments: list[str]) -> None:
    """Runs the command."""
    suites = {study: suite for suite in read_suites() for study in suite.studies}
    listing = "".join(f"  {name:<22}{suite.studies[name][0]}\n" for name, suite in suites.items())
    command = Command(f"{__doc__}\n{listing}")
    command.flag("scale", str, "small", "'paper' needs an accelerator; 'medium' and 'small' don't.")
    command.flag("hours", float, math.inf, "Save and stop after this long.")
    command.flag("workdir", str, "runs/studies", "The folder for the runs and each study's page.")
    command.flag("source", str, "", "The data, as the training command takes it.")
    for name in _WITHOUT_DOWNLOAD:
        command.flag(f"{name}_source", str, "", f"The data of the study {name}, if others run too.")
    command.flag("data_dir", str, "", "The TFDS cache.")
    command.flag("record", str, "", "A folder that gets a copy of each run's results.")
    end = [*arguments, "--"].index("--")
    named, values, extra = command.parse(arguments[:end]), command.values, arguments[end + 1 :]
    require(named, "Name a study, or all. --help lists them.")
    require(values.hours > 0, f"--hours must be above 0, not {values.hours}.")
    studies = [x for y in named for x in (_every_study(suites, values) if y == "all" else [y])]
    for study in studies:  # Now, and not after hours of the studies before it.
        require(study in suites, f"There is no study {study!r}. --help lists them.")
        suite, scale = suites[study], values.scale
        require(suite.runs_of(study, scale), f"{study} has no scale {scale!r}.")
        source = _own_source(suite, values)
        require(not source or local_path(source).exists(), f"{source} does not exist.")
    with time_limit(3600 * values.hours):
        for done, study in enumerate(studies):
            try:
                _run_study(suites[study], study, values, extra)
            except StoppedError as stopped:
                if not is_out_of_time():
                    raise
                print(f"Out of time. {stopped}")
                print(f"Finished: {', '.join(studies[:done]) or 'none'}.")
                print(f"Still to finish: {', '.join(studies[done:])}.")
                return


if __name__ == "__main__":
    run(main)
