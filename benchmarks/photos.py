"""Times fbjax from JPEG files to names, beside the same backbone in three other libraries.

python -m benchmarks.photos --others=DIR [--json] [--source=DIR]

--source holds train/CLASS/ and test/CLASS/, and is $FBJAX_TEST_DATA/caltech by default. --others
holds more such photos, whose labels are not used, to calibrate early exit. It needs the benchmark
extra. The first run trains every side's model, and keeps them in --workdir.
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
from benchmarks.peer_choice import FULL, Peers, say
from benchmarks.worker import Worker
from benchmarks.workloads import device_peak_bytes  # noqa: F401 - A worker needs one.
from fbjax.cli import train
from fbjax.cli.command import Command
from fbjax.cli.process import run
from fbjax.data.folder_tree import find_media
from fbjax.data.padding import BATCH_SIZES, best_batch_size
from fbjax.inference import trace_cache
from fbjax.inference.early_exit.request import Request
from fbjax.inference.jax_runtime import JaxRuntime
from fbjax.report.parts import Table, percent
from fbjax.system import compilation_cache, runtime
from fbjax.system.errors import require

_EARLY_EXIT = {"max_drop": 0.02}  # Fewer than half of the changed answers cost accuracy.
_TURN = 192  # Photos. That is too few to check themselves, so they rest on the calibration.


def _load(run: str, precision: str) -> Any:
    compilation_cache.enable()
    trace_cache.enable()
    model: Any = fbjax.load(run)
    if precision == "JAX":
        return model.with_runtime(JaxRuntime(model.network, model.variables, model.pixels))
    return model.with_precision(precision)


def training(*flags: str) -> Callable[[], None]:
    """`fbjax train`, which does nothing if the run has finished."""
    return lambda: train.main(list(flags))


def calibrating(run: str, precision: str, others: str, out: str) -> Callable[[], None]:
    """Saves a copy that is calibrated without labels, unless there is one."""
    if not Path(out).exists():
        (model := _load(run, precision)).calibrate(list(find_media(Path(others))))
        model.save(out)
    return lambda: None


def naming(run: str, precision: str, options: dict, singly: bool) -> Callable[..., list]:
    """`classify` and its work, in one call or in one for each file. Like a peer, it names all."""
    model = _load(run, precision)
    for count in (x for x in BATCH_SIZES if x <= (1 if singly else best_batch_size(0))):
        blank, ready = np.zeros((count, 8, 8, 3), np.uint8), model.for_promises(Request(**options))
        (ready.probabilities if options else ready.classify)(blank)  # Compiles.

    def names(files: Sequence[str] = ()) -> list:
        calls = [
            model.classify(x, unknown_rate=0, **options) for x in (files if singly else [files])
        ]
        return [row for x in calls for row in zip(x.names, x.macs.tolist(), strict=True)]

    return names


def _take_turns(workers: dict[str, Worker], peers: Peers, turn: int) -> dict[str, dict[str, Any]]:
    """Every side names every test photo once. Turns are short, so all meet the same noise."""
    for worker in workers.values():
        worker.call(peers.train[:8])
    seconds, found = dict.fromkeys(workers, 0.0), {name: list[Any]() for name in workers}
    files = np.random.RandomState(0).permutation(peers.test).tolist()
    for start in range(0, len(files), turn):
        say(f"Timing photos {start + 1} to {min(start + turn, len(files))} of {len(files)}.")
        for name, worker in workers.items():
            took, rows = worker.call(files[start : start + turn])
            seconds[name] += took
            found[name] += rows
    sides = {}
    for name, worker in workers.items():
        worker.close()
        ours = isinstance(found[name][0], list)
        names = [row[0] for row in found[name]] if ours else found[name]
        right = [x == Path(file).parent.name for x, file in zip(names, files, strict=True)]
        sides[name] = {"rate": len(files) / seconds[name], "top1": float(np.mean(right))}
        sides[name] |= {"macs": float(np.mean([row[1] for row in found[name]]))} if ours else {}
    return sides


def _ratios(sides: dict[str, dict[str, Any]], preset: str, least: float) -> dict[str, Any]:
    def ratio(ours: str, theirs: str) -> float:
        return sides[ours]["rate"] / sides[theirs]["rate"]

    return {
        "early_exit_ratio": ratio(f"{preset}, early exit", "peer"),
        "best_size_ratio": ratio(f"{preset}, early exit", "peer, smallest size"),
        "pass_ratio": ratio("full pass", "peer"),
        "float32_pass_ratio": ratio("full pass, float32", "peer, float32"),
        "latency_ratio": ratio(f"{preset}, one at a time", "peer, one at a time"),
        "first_job_ratio": ratio(f"{preset}, first job", "peer"),
        "within_one_point": sides[f"{preset}, early exit"]["top1"] >= least,
    }


def measure(source: Path, folder: Path, presets: Sequence[str], values: Any) -> dict[str, Any]:
    """Every figure. The ratios at the top level are those of the first preset."""
    for preset in presets:
        say(f"Training {preset}, unless it has finished.")
        flags = (
            f"--preset={preset}",
            f"--workdir={folder / preset}",
            f"--data_dir={values.data_dir}",
        )
        Worker("photos", "training", str(source), *flags).close()
    peers = Peers(source, folder, values.compile)
    precision = (variant := peers.fastest_variant()).split()[-1]
    about = {
        "peer": peers.best_batches(FULL, variant),
        "peer, smallest size": peers.best_batches(peers.smallest_size(variant), variant),
        "peer, one at a time": {"size": FULL, "variant": variant, "batch": 1, "streams": 1},
        "peer, float32": next(x for x in peers.trials if x["variant"] == peers.exact),
    }
    ours: dict[str, tuple] = {
        "full pass": (presets[0], precision, {}, False),
        "full pass, float32": (presets[0], "float32", {}, False),
        "full pass, JAX": (presets[0], "JAX", {}, False),
    }
    for preset in presets:
        say(f"Calibrating {preset}.")
        paths = (
            str(folder / preset),
            precision,
            values.others,
            str(folder / f"{preset} {precision}"),
        )
        Worker("photos", "calibrating", *paths).close()
        ours[f"{preset}, early exit"] = (f"{preset} {precision}", precision, _EARLY_EXIT, False)
        ours[f"{preset}, one at a time"] = (f"{preset} {precision}", precision, _EARLY_EXIT, True)
    first = {f"{x}, first job": (x, precision, _EARLY_EXIT, False) for x in presets}

    def start(sides: dict[str, tuple]) -> dict[str, Worker]:
        return {k: Worker("photos", "naming", str(folder / x), *y) for k, (x, *y) in sides.items()}

    workers = {name: peers.naming(**setting) for name, setting in about.items()} | start(ours)
    alike = workers["full pass"].accelerated == workers["peer"].accelerated or "ONNX" in variant
    require(alike, "Only one of JAX and PyTorch sees the GPU. Install the CUDA build of both.")
    sides = _take_turns(workers, peers, _TURN) | _take_turns(start(first), peers, len(peers.test))
    about |= {k: {"variant": x[1].replace("JAX", "float32")} for k, x in (ours | first).items()}
    sides = {name: about[name] | side for name, side in sides.items()}
    packages = ("jax", "torch", "transformers", "onnxruntime", "openvino", "nncf")
    return {
        **_ratios(sides, presets[0], peers.least),
        "preset": presets[0],
        "by_preset": {preset: _ratios(sides, preset, peers.least) for preset in presets},
        "sides": sides,
        "trials": peers.trials,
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
        "early_exit_ratio": "Early exit, against 224 pixels",
        "best_size_ratio": "Against the peer's smallest size",
        "latency_ratio": "One photo at a time",
        "first_job_ratio": "A first job, with no calibration",
        "pass_ratio": "One full pass",
        "float32_pass_ratio": "The same, both in float32",
    }
    presets = results["by_preset"]
    rows = [[label, *(f"{x[key]:.2f}" for x in presets.values())] for key, label in labels.items()]
    rows.append(
        ["Within one point", *("yes" if x["within_one_point"] else "no" for x in presets.values())]
    )
    return Table("Speed against the fastest peer", ["", *presets], rows)


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = Command(__doc__)
    command.flag("source", str, "", "The photos.")
    command.flag("others", str, "", "Photos that are in neither split.")
    command.flag("workdir", str, "runs/benchmark", "Keeps the models of every side.")
    command.flag("data_dir", str, "", "The cache; by default ~/tensorflow_datasets.")
    command.flag("presets", tuple[str, ...], ("photos_tuned", "photos"), "Those to time.")
    command.flag("compile", bool, True, "Try torch.compile, which takes minutes and a compiler.")
    command.flag("json", bool, False, "Print JSON instead of tables.")
    command.parse(arguments)
    values = command.values
    source = Path(values.source or Path(os.environ.get("FBJAX_TEST_DATA", ""), "caltech"))
    require((source / "test").is_dir(), f"{source} has no test folder. Give --source.")
    require(values.others, "Give --others, for the calibration.")
    require(values.presets, "Name at least one preset.")
    needed = ("torch", "transformers", "onnxruntime", "onnxscript", "nncf")
    require(all(map(importlib.util.find_spec, needed)), "Run pip install -e '.[benchmark]'.")
    results = measure(source, Path(values.workdir), values.presets, values)
    if values.json:
        print(json.dumps(results, indent=1))
    else:
        print(sides_table(results).text(), ratios_table(results).text(), sep="\n\n")


if __name__ == "__main__":
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The workers need the GPU's memory.
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")  # PyTorch would use no other.
    run(main)
