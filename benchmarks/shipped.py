"""Measures the shipped models' promises and speed, as JSON.

python -m benchmarks.shipped [--source=CIFAR_100]
"""

import json
import statistics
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
from experiments import predict
from experiments.command import Command, run
from fbjax import runtime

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
    return rows


def predicting(folder: str) -> Callable[[], object]:
    """`experiments.predict` on a folder, from loading the model on."""
    runtime.cache_compilations()
    return lambda: predict.main(["--model=cifar100", folder])


def _files(images: np.ndarray) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        for index, image in enumerate(images):
            Image.fromarray(image).save(Path(folder) / f"{index}.png")
        worker = Worker("shipped", "predicting", folder)
        worker.close()
    return {"files": len(images), "seconds": worker.first_seconds, "peak_bytes": worker.peak_bytes}


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = Command(__doc__)
    command.flag("source", str, "", "A copy of CIFAR-100. Without it, it downloads.")
    command.parse(arguments)
    test = fbjax.load_cifar100(command.values.source).test
    images = test.read(np.arange(len(test)))
    digits = np.random.default_rng(0).integers(0, 10, 1000)
    results = {
        "anytime": _anytime(images, test.labels),
        "files": [_files(images[:count]) for count in (1000, 10_000)],
        "sort_1000_seconds": _seconds(fbjax.load("sorter").sort, digits),
        "hardware": runtime.describe_devices(),
    }
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    run(main)
