"""The measurements that are committed in results/."""

import json
from pathlib import Path
from typing import Any

from experiments.suites import Suite, read_suites
from fbjax.report.saved_run import SavedRun

FOLDER = Path(__file__).parents[2] / "results"


def measurement(name: str) -> Any:
    """A benchmark's output, or a run's results.json."""
    return json.loads((FOLDER / f"{name}.json").read_text("utf-8"))


def suite(name: str) -> Suite:
    """The studies behind some of the records."""
    return next(each for each in read_suites() if each.name == name)


def recorded(folder: str, *names: str) -> list[SavedRun]:
    """Every seed of these runs, as `experiments.study --record` wrote them."""
    return [
        SavedRun(name, samples={}, **json.loads(path.read_text("utf-8")))
        for name in names
        for path in sorted((FOLDER / folder).glob(f"{name}.seed*.json"))
    ]
