"""Measures the shipped models' promises and speed, as JSON.

python -m benchmarks.shipped [--source=CIFAR_100]
"""

import functools
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import fbjax
from benchmarks.worker import Worker
from benchmarks.workloads import device_peak_bytes  # noqa: F401 - A worker asks for it.
from fbjax.classification.stateless import stateless_top1
from fbjax.cli import evaluate, predict
from fbjax.cli.command import Command
from fbjax.cli.process import run
from fbjax.inference.early_exit.request import Request
from fbjax.inference.early_exit.runtime import StepOutput
from fbjax.inference.early_exit.savings import score_job
from fbjax.inference.predictions import Predictions
from fbjax.system import compilation_cache, runtime

_PHOTO = Path(__file__).parents[1] / "docs/rocket.jpg"
_OPTIONS: list[dict[str, Any]] = [
    {},
    {"max_drop": 0.01},
    {"max_drop": 0.02},
    {"min_accuracy": 0.9},
]


def _seconds(function: Callable, *args: Any, **options: Any) -> float:
    started = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - started


def _anytime(images: np.ndarray, labels: np.ndarray) -> list[dict[str, Any]]:
    model = fbjax.load("cifar100")
    classes = np.array(model.class_names)[labels]
    groups = np.array(model.taxonomy.group_names)[model.taxonomy.coarse_of[labels]]
    rows: list[dict[str, Any]] = []
    for options in _OPTIONS:
        answers = model.classify(images, **options)
        names, levels = np.array(answers.names), np.array(answers.levels)
        fine, coarse = levels == "fine", levels == "coarse"
        rows.append(
            {
                "options": options,
                "right": (names == np.where(fine, classes, groups))[fine | coarse].mean(),
                "fine": fine.mean(),
                "coarse": coarse.mean(),
                "macs": answers.macs.mean(),
            }
        )
    turns = [[_seconds(model.classify, images, **o) for o in _OPTIONS] for _ in range(3)]
    for row, seconds in zip(rows, zip(*turns, strict=True), strict=True):
        row["seconds"] = statistics.median(seconds)
        if saved := 1 - row["macs"] / rows[0]["macs"]:
            row["time_saved_share"] = (1 - row["seconds"] / rows[0]["seconds"]) / saved
    return rows


def _by_job_size(images: np.ndarray) -> list[dict[str, Any]]:
    """The images cut into jobs of each size. `score_job` does what `classify` would, unrun."""
    model, rows = fbjax.load("cifar100"), []
    probabilities, costs = model.probabilities(images), model.runtime.costs
    look = StepOutput(probabilities, np.ones(probabilities.shape[:2]))
    outcomes = Predictions.of(look, None, model.taxonomy).outcomes
    for size, max_drop in itertools.product((200, 500, 1000, 2500, 10_000), (0.01, 0.02)):
        jobs = map(outcomes.take, np.arange(len(images)).reshape(-1, size))
        found = [score_job(None, job, Request(max_drop), costs) for job in jobs]
        saving = costs.macs[-1] / np.mean([x.mean_macs(costs) for x in found])
        row = {"size": size, "max_drop": max_drop, "sample": int(found[0].sampled.sum())}
        rows.append(row | {"saving": saving, "changed": np.mean([x.changed for x in found])})
    return rows


def _stateless(data: fbjax.ImageData) -> list[float] | None:
    model = fbjax.load("cifar100")
    logits = np.log(model.probabilities(data.test.read(np.arange(len(data.test)))))
    return stateless_top1(model, logits, data.train, data.test, 256)


def running(*arguments: str) -> Callable[[], object]:
    """A command, from loading the model on."""
    compilation_cache.enable()
    return lambda: {"predict": predict, "evaluate": evaluate}[arguments[0]].main([*arguments[1:]])


def _files(images: np.ndarray, classes: np.ndarray) -> dict[str, Any]:
    row: dict[str, Any] = {"files": len(images)}
    with tempfile.TemporaryDirectory() as folder:
        for index, (image, name) in enumerate(zip(images, classes, strict=True)):
            Path(folder, name).mkdir(exist_ok=True)
            Image.fromarray(image).save(Path(folder, name, f"{index}.png"))
        for name in ("predict", "evaluate"):
            worker = Worker("shipped", "running", name, "--model=cifar100", folder)
            worker.close()
            row[name] = {"seconds": worker.first_seconds, "peak_bytes": worker.peak_bytes}
    return row


def _start_up() -> dict[str, float]:
    """The median seconds of whole processes, which take turns. The first turn fills the caches."""
    commands = {
        "import": ["-c", "import jax, flax"],
        "predict": ["-m", "fbjax", "predict", "--model=cifar100", str(_PHOTO)],
        "help": ["-m", "fbjax", "--help"],
    }
    start = functools.partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    turns = [[_seconds(start, [sys.executable, *x]) for x in commands.values()] for _ in range(8)]
    return dict(zip(commands, np.median(turns[1:], axis=0).tolist(), strict=True))


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = Command(__doc__)
    command.flag("source", str, "", "A copy of CIFAR-100. Without it, it downloads.")
    command.parse(arguments)
    data = fbjax.load_cifar100(command.values.source)
    test = data.test
    images = test.read(np.arange(len(test)))
    classes = np.array(fbjax.load("cifar100").class_names)[test.labels]
    results = {
        "anytime": _anytime(images, test.labels),
        "by_job_size": _by_job_size(images),
        "stateless_top1": _stateless(data),
        "files": [_files(images[:count], classes[:count]) for count in (1000, 10_000)],
        "start_up_seconds": _start_up(),
        "hardware": runtime.describe_devices(),
    }
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    run(main)
