"""The measurements that are committed in docs/results."""

import json
from pathlib import Path
from typing import Any

from fbjax.report.saved_run import SavedRun

FOLDER = Path(__file__).parent / "results"


def measurement(name: str) -> Any:
    """A benchmark's output, or a run's results.json."""
    return json.loads((FOLDER / f"{name}.json").read_text("utf-8"))


def recorded(suite: str, *names: str) -> list[SavedRun]:
    """Every seed of these runs, as `experiments.study --record` wrote them."""
    return [
        SavedRun(name, samples={}, **json.loads(path.read_text("utf-8")))
        for name in names
        for path in sorted((FOLDER / suite).glob(f"{name}.seed*.json"))
    ]
