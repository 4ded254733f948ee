"""Times fbjax from JPEG files to names, beside the same backbone in three other libraries.

python -m benchmarks.photos [--json] [--source=DIR]

--source holds train/CLASS/ and test/CLASS/, and is $FBJAX_TEST_DATA/caltech by default. It needs
the benchmark extra. The first run trains every side's model, and keeps them in --workdir.
"""

import importlib.metadata
import importlib.util
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import fbjax
from benchmarks.peer_choice import FULL, ONE_POINT, Peers, say
from benchmarks.worker import Worker
from benchmarks.workloads import device_peak_bytes  # noqa: F401 - A worker needs one.
from fbjax.cli import train
from fbjax.cli.command import Command
from fbjax.cli.process import run
from fbjax.data.padding import BATCH_SIZES, best_batch_size
from fbjax.inference import trace_cache
from fbjax.inference.early_exit.request import Request
from fbjax.report.parts import Table, percent
from fbjax.system import compilation_cache, runtime
from fbjax.system.errors import require

_TURN = 192  # Photos.


def training(*flags: str) -> Callable[[], None]:
    """`fbjax train`, which does nothing if the run has finished."""
    return lambda: train.main(list(flags))


def naming(run: str, precision: str, options: dict, singly: bool) -> Callable[..., list]:
    """Each photo's most probable class, its work and its level, from one call or one for each."""
    compilation_cache.enable()
    trace_cache.enable()
    model: Any = fbjax.load(run)
    model = model.with_precision(precision) if precision else model
    for count in (x for x in BATCH_SIZES if x <= (1 if singly else best_batch_size(0))):
        blank = np.zeros((count, 8, 8, 3), np.uint8)
        model.for_request(Request(**options)).probabilities(blank)  # Compiles every look.

    def names(files: Sequence[str] = ()) -> list:
        calls = [model.classify(x, **options) for x in (files if singly else [files])]
        rows = (zip(x.top, x.macs.tolist(), x.levels, strict=True) for x in calls)
        return [(top[0][0], macs, level) for each in rows for top, macs, level in each]

    return names


def _take_turns(workers: dict[str, Worker], peers: Peers) -> dict[str, dict[str, Any]]:
    """Every side names every test photo once. Turns are short, so all meet the same noise."""
    for worker in workers.values():
        worker.call(peers.train[:8])
    seconds, found = dict.fromkeys(workers, 0.0), {name: list[Any]() for name in workers}
    files = np.random.RandomState(0).permutation(peers.test).tolist()
    for start in range(0, len(files), _TURN):
        say(f"Timing photos {start + 1} to {min(start + _TURN, len(files))} of {len(files)}.")
        for name, worker in workers.items():
            took, rows = worker.call(files[start : start + _TURN])
            seconds[name] += took
            found[name] += rows
    sides = {}
    for name, worker in workers.items():
        worker.close()
        ours = isinstance(found[name][0], list)
        names = [row[0] for row in found[name]] if ours else found[name]
        right = [x == Path(file).parent.name for x, file in zip(names, files, strict=True)]
        sides[name] = {"rate": len(files) / seconds[name], "top1": float(np.mean(right))}
        if ours:
            sides[name]["macs"] = float(np.mean([row[1] for row in found[name]]))
            sides[name]["unknown"] = float(np.mean([row[2] == "unknown" for row in found[name]]))
    return sides


def _ratios(sides: dict[str, dict[str, Any]]) -> dict[str, Any]:
    def ratio(ours: str, theirs: str) -> float:
        return sides[ours]["rate"] / sides[theirs]["rate"]

    return {
        "early_exit_ratio": ratio("default", "peer"),
        "best_size_ratio": ratio("default", "peer, smallest size"),
        "latency_ratio": ratio("default, one at a time", "peer, one at a time"),
        "pass_ratio": ratio("full pass", "peer"),
        "within_half_a_point": sides["peer"]["top1"] - sides["default"]["top1"] <= ONE_POINT / 2,
    }


def measure(source: Path, folder: Path, values: Any) -> dict[str, Any]:
    """Every figure."""
    say("Training, unless that has finished.")
    flags = f"--workdir={(run := folder / 'photos')}", f"--data_dir={values.data_dir}"
    Worker("photos", "training", str(source), *flags).close()
    results = json.loads((run / "results.json").read_bytes())
    peers = Peers(source, folder, values.compile)
    precision = (variant := peers.fastest_variant()).split()[-1]
    about = {
        "peer": peers.best_batches(FULL, variant),
        "peer, smallest size": peers.best_batches(peers.smallest_size(variant), variant),
        "peer, one at a time": {"size": FULL, "variant": variant, "batch": 1, "streams": 1},
    }
    workers = {name: peers.naming(**setting) for name, setting in about.items()}
    ours: dict[str, tuple[str, dict, bool]] = {
        "default": ("", {}, False),
        "default, one at a time": ("", {}, True),
        "full pass": (precision, {"max_drop": 0}, False),
        "MobileNet alone": ("float32", {"max_macs": results["macs"][0]}, False),
    }
    for name, setting in ours.items():
        workers[name] = Worker("photos", "naming", str(run), *setting)
        about[name] = {"variant": f"fbjax, {setting[0] or results['default']['precision']}"}
    alike = workers["full pass"].accelerated == workers["peer"].accelerated or "ONNX" in variant
    require(alike, "Only one of JAX and PyTorch sees the GPU. Install the CUDA build of both.")
    sides = {name: about[name] | side for name, side in _take_turns(workers, peers).items()}
    packages = ("jax", "torch", "transformers", "onnxruntime", "openvino", "nncf")
    return {
        **_ratios(sides),
        "sides": sides,
        "trials": peers.trials,
        "peer_float32_top1": peers.least + ONE_POINT,
        "photos": len(peers.test),
        "hardware": runtime.describe_devices(),
        "vnni": "vnni" in runtime.cpu_fact("flags"),
        "versions": {name: importlib.metadata.version(name) for name in packages},
    }


def sides_table(results: dict[str, Any]) -> Table:
    """Each side's speed beside its accuracy."""
    rows = [
        [
            name,
            side["variant"] + (f", {side['size']} pixels" if "size" in side else ""),
            f"{side['rate']:.1f}",
            percent(side["top1"]),
        ]
        for name, side in results["sides"].items()
    ]
    header = ["Side", "How", "Photos a second", "Top-1"]
    return Table(f"{results['photos']:,} photos on {results['hardware']}", header, rows)


def ratios_table(results: dict[str, Any]) -> Table:
    """Speed against the fastest peer."""
    labels = {
        "early_exit_ratio": "The default, against 224 pixels",
        "best_size_ratio": "The default, against the peer's smallest size",
        "latency_ratio": "The default, one photo at a time",
        "pass_ratio": "A full pass, in the peer's precision",
    }
    rows = [[label, f"{results[key]:.2f}"] for key, label in labels.items()]
    return Table("Speed against the fastest peer", ["", "Times the peer's speed"], rows)


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = Command(__doc__)
    command.flag("source", str, "", "The photos.")
    command.flag("workdir", str, "runs/benchmark", "Keeps the models of every side.")
    command.flag("data_dir", str, "", "The cache; by default ~/tensorflow_datasets.")
    command.flag("compile", bool, True, "Try torch.compile, which takes minutes and a compiler.")
    command.flag("json", bool, False, "Print JSON instead of tables.")
    command.parse(arguments)
    values = command.values
    source = Path(values.source or Path(os.environ.get("FBJAX_TEST_DATA", ""), "caltech"))
    require((source / "test").is_dir(), f"{source} has no test folder. Give --source.")
    needed = ("torch", "transformers", "onnxruntime", "onnxscript", "nncf")
    require(all(map(importlib.util.find_spec, needed)), "Run pip install -e '.[benchmark]'.")
    results = measure(source, Path(values.workdir), values)
    if values.json:
        print(json.dumps(results, indent=1))
    else:
        print(sides_table(results).text(), ratios_table(results).text(), sep="\n\n")


if __name__ == "__main__":
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The workers need the GPU's memory.
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")  # PyTorch would use no other.
    run(main)
