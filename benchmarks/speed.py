"""Times cifar_fb48 beside the same network in PyTorch. It needs the benchmark extra, and no data.

python -m benchmarks.speed [--json]
"""

import importlib.metadata
import importlib.util
import json
import os
import statistics
import sys
from typing import Any

import fbjax
from benchmarks.worker import Worker
from benchmarks.workloads import peak_rate
from fbjax.cli.command import Command
from fbjax.cli.presets import preset_settings
from fbjax.cli.process import run
from fbjax.networks.cost import count_macs
from fbjax.networks.feedback.network import FeedbackClassifier
from fbjax.report.parts import Table
from fbjax.system import runtime
from fbjax.system.errors import require

_PRESET = "--preset=cifar_fb48"
_BATCHES = {"train": 64, "infer": 64, "latency": 1}
_VARIANTS = ("eager", "eager channels-last", "compiled channels-last")


def _median(worker: Worker, rounds: int) -> float:
    seconds = statistics.median(worker.time_round() for _ in range(rounds))
    worker.close()
    return seconds


def _compare(task: str, config: fbjax.Architecture, rounds: int, variants: list[str]) -> dict:
    """Finds PyTorch's best variant, then lets it take turns with fbjax."""
    options = {"modules": [layers[0] for layers in config.modules], "iterations": config.iterations}
    trials: dict[str, dict[str, float]] = {}
    kept = {}
    if task == "infer" and runtime.count_streams() > 1:  # As fbjax runs.
        variants = [*variants, *(f"{x}, a batch for each core" for x in variants[1:])]
    for variant in variants:
        print(f"{task}: PyTorch, {variant}", file=sys.stderr)
        arguments = (task, _BATCHES[task], variant)
        worker = kept[variant] = Worker("torch_network", "workload", *arguments, **options)
        seconds = min(worker.time_round() for _ in range(2))
        trials[variant] = {"seconds": seconds, "peak_bytes": worker.peak_bytes}
        best = min(trials, key=lambda name: trials[name]["seconds"])
        for slower in kept.keys() - {best}:
            kept.pop(slower).close()

    ours = ("training",) if task == "train" else ("prediction", _BATCHES[task])
    workers = {"fbjax": Worker("workloads", *ours, _PRESET), "pytorch_saving": kept[best]}
    alike = len({worker.accelerated for worker in workers.values()}) == 1
    require(alike, "Only one of JAX and PyTorch sees the GPU. Install the CUDA build of both.")
    for _ in range(rounds + 1):  # The first round warms up.
        for worker in workers.values():
            worker.time_round()
    rows: dict[str, Any] = {"pytorch_variant": best, "pytorch_trials": trials}
    for name, worker in workers.items():
        worker.close()
        median = statistics.median(worker.seconds[-rounds:])
        rows[name] = {
            "seconds": median,
            "rounds": worker.seconds[-rounds:],
            "compile_seconds": max(worker.first_seconds - median, 0),
            "peak_bytes": worker.peak_bytes,
        }
    return rows


def measure(rounds: int, variants: list[str]) -> dict[str, Any]:
    """Every figure. A ratio is above 1 where fbjax is faster than PyTorch doing the same work."""
    config = preset_settings(fbjax.ClassifierSettings, _PRESET).architecture
    macs, rate = count_macs(FeedbackClassifier(config, 100), 32)[-1], peak_rate()
    results: dict[str, Any] = {}
    for task, batch in _BATCHES.items():
        rows = results[task] = _compare(task, config, rounds, variants)
        results[f"{task}_ratio"] = rows["pytorch_saving"]["seconds"] / rows["fbjax"]["seconds"]
        passes = batch * (3 if task == "train" else 1)  # Each product has two gradients.
        for name in ("fbjax", "pytorch_saving"):
            rows[name]["matmul_share"] = macs * passes / rows[name]["seconds"] / rate
    return results | {
        "sorter_step_seconds": {
            module: _median(Worker("workloads", "sorter_training", module), rounds)
            for module in ("swap", "controller")
        },
        "matmul_gflops": 2 * rate / 1e9,
        "hardware": runtime.describe_devices(),
        "versions": {name: importlib.metadata.version(name) for name in ("jax", "torch")},
    }


def table(results: dict[str, Any]) -> Table:
    """The comparison, for reading."""
    tasks = {"train": "Training, batch 64", "infer": "Inference, batch 64", "latency": "One image"}
    rows = []
    for task, label in tasks.items():
        names = {"fbjax": "fbjax", "pytorch_saving": f"PyTorch, {results[task]['pytorch_variant']}"}
        for key, name in names.items():
            row = results[task][key]
            rows.append(
                [
                    label * (key == "fbjax"),
                    name,
                    f"{1000 * row['seconds']:,.1f}",
                    f"{results[task]['pytorch_saving']['seconds'] / row['seconds']:.2f}",
                    f"{row['matmul_share']:.0%}",
                    f"{row['compile_seconds']:.0f}",
                    f"{row['peak_bytes'] / 1e9:.2f}",
                ]
            )
    header = ["Task", "Version", "ms", "Speed", "Of peak rate", "Compile (s)", "Peak GB"]
    return Table(f"{results['hardware']}, {results['matmul_gflops']:.0f} GFLOP/s", header, rows)


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = Command(__doc__)
    command.flag("json", bool, False, "Print JSON instead of a table.")
    command.flag("rounds", int, 5, "Turns for each contender.")
    command.flag("compile", bool, True, "Try torch.compile, which takes minutes and a compiler.")
    command.parse(arguments)
    values = command.values
    require(values.rounds >= 1, "rounds must be at least 1.")
    require(importlib.util.find_spec("torch"), "Install PyTorch: pip install -e '.[benchmark]'.")
    results = measure(values.rounds, [v for v in _VARIANTS if values.compile or "eager" in v])
    if values.json:
        print(json.dumps(results, indent=1))
    else:
        print(table(results).text())
        for module, seconds in results["sorter_step_seconds"].items():
            print(f"A training step of the sorter's {module}: {1000 * seconds:.1f} ms")


if __name__ == "__main__":
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The workers need the GPU's memory.
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")  # PyTorch would use no other.
    run(main)
