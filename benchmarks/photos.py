"""Times fbjax from JPEG files to names, beside the same backbone in PyTorch and in ONNX Runtime.

python -m benchmarks.photos [--json] [--source=DIR]

DIR holds train/CLASS/ and test/CLASS/, and is $FBJAX_TEST_DATA/caltech by default. It needs the
benchmark extra. The first run trains every side's model, and keeps them in --workdir.
"""

import importlib.metadata
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import fbjax
from benchmarks import linear_probe
from benchmarks.worker import Worker
from benchmarks.workloads import device_peak_bytes, peak_rate  # noqa: F401 - A worker needs one.
from fbjax import compilation_cache, runtime
from fbjax.cli import train
from fbjax.cli.command import Command
from fbjax.cli.process import run
from fbjax.data.folder_tree import find_media
from fbjax.data.padding import BATCH_SIZES, best_batch_size
from fbjax.errors import require
from fbjax.report.parts import Table, percent

_BACKBONE, _FULL = fbjax.PretrainedSettings.backbone, 224
_SMALLER = (112, 126, 140, 154, 168, 182, 196, 210)
_EARLY_EXIT = {"min_confidence": 0.8}  # A turn is too short to check `max_drop` for itself.
_TRIAL, _TURN = 32, 192  # Photos.
_ONE_POINT = 0.01 + 1e-9


def training(*flags: str) -> Callable[[], None]:
    """`fbjax train`, which does nothing if the run has finished."""
    return lambda: train.main(list(flags))


def naming(run: str, precision: str, options: dict, singly: bool) -> Callable[..., list]:
    """`classify` and its work, in one call or in one for each file. Like a peer, it names all."""
    compilation_cache.enable()
    model = fbjax.load(run)
    assert isinstance(model, fbjax.Classifier)
    model = model.with_precision(precision)
    for count in (x for x in BATCH_SIZES if x <= (1 if singly else best_batch_size(0))):
        model.probabilities(np.zeros((count, 8, 8, 3), np.uint8))  # Compiles every iteration.

    def names(files: Sequence[str] = ()) -> list:
        calls = [
            model.classify(x, unknown_rate=0, **options) for x in (files if singly else [files])
        ]
        return [row for x in calls for row in zip(x.names, x.macs.tolist(), strict=True)]

    return names


def _has_bfloat16() -> bool:
    if runtime.has_accelerator_plugin():
        return not runtime.lacks_bfloat16()
    return "bf16" in runtime.cpu_fact("(?:flags|Features)")


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class _Peers:
    """Fits their heads, and finds their best settings."""

    def __init__(self, source: Path, folder: Path, precision: str, compiled: bool):
        self.train, self.test = ([*map(str, find_media(source / x))] for x in ("train", "test"))
        self._shared = {"backbone": _BACKBONE, "folder": str(folder)}
        self._folder, self._eager = folder, f"transformers, eager {precision}"
        variants = ["transformers, eager float32", self._eager, "ONNX Runtime"]
        self._variants = [
            *dict.fromkeys(variants),
            *[f"transformers, compiled {precision}"] * compiled,
        ]
        streams = runtime.count_streams()
        # Batches, and how many run at once. On a GPU, a second stream decodes meanwhile.
        self._batches = [(4, streams), (1, streams), (16, streams), (16, 1)]
        self._batches = self._batches if streams > 1 else [(64, 2), (16, 2), (128, 2)]

    def top1(self, size: int) -> float:
        """Of a linear probe at this size, on the test photos."""
        if not (path := self._folder / f"head_{size}.npz").exists():
            _say(f"Fitting the peers' head for {size} pixels.")
            batch, streams = self._batches[0]
            setting = {"size": size, "variant": self._eager, "batch": batch, "streams": streams}
            worker = Worker("photo_peers", "embedding", **self._shared, **setting)
            worker.call(self.train + self.test, out := str(self._folder / "features.npy"))
            worker.close()
            labels = [Path(file).parent.name for file in self.train + self.test]
            np.savez(path, **linear_probe.fit(np.load(out), labels, len(self.train)))
        return float(np.load(path)["top1"])

    def fastest(self, size: int, singly: bool) -> tuple[Worker, dict[str, Any]]:
        """Finds the best variant, and then its best batches. That one is left running."""
        running: list[tuple[Worker, dict[str, Any]]] = []
        trials: list[dict[str, Any]] = []

        def try_out(variant: str, batch: int, streams: int) -> None:
            setting = {"size": size, "variant": variant, "batch": batch, "streams": streams}
            worker = Worker("photo_peers", "naming", **self._shared, **setting)
            files = self.train[: _TRIAL // 2 if singly else max(_TRIAL, batch * streams)]
            rate = len(files) / min(worker.call(files)[0] for _ in range(2))
            _say(f"{variant}, {size} pixels, {streams} x {batch}: {rate:.1f}/s")
            trials.append(setting | {"rate": rate})
            running.append((worker, trials[-1]))
            running.sort(key=lambda pair: -pair[1]["rate"])
            if running[1:]:
                running.pop()[0].close()

        usual, *others = [(1, 1)] if singly else self._batches
        for variant in self._variants:
            try_out(variant, *usual)
        for batching in others:
            try_out(running[0][1]["variant"], *batching)
        return running[0][0], {**running[0][1], "trials": trials}


def _take_turns(workers: dict[str, Worker], peers: _Peers) -> dict[str, dict[str, Any]]:
    """Every side names every test photo once. Turns are short, so all meet the same noise."""
    for worker in workers.values():
        worker.call(peers.train[:8])
    seconds, found = dict.fromkeys(workers, 0.0), {name: list[Any]() for name in workers}
    files = np.random.RandomState(0).permutation(peers.test).tolist()
    for start in range(0, len(files), _TURN):
        _say(f"Timing photos {start + 1} to {min(start + _TURN, len(files))} of {len(files)}.")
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
        sides[name] |= {"macs": float(np.mean([row[1] for row in found[name]]))} if ours else {}
    return sides


def _ratios(sides: dict[str, dict[str, Any]], preset: str) -> dict[str, Any]:
    early, full, peer = sides[f"{preset}, early exit"], sides["fbjax, full pass"], sides["peer"]
    return {
        "early_exit_ratio": early["rate"] / peer["rate"],
        "best_size_ratio": early["rate"] / sides["peer, smallest size"]["rate"],
        "pass_ratio": full["rate"] / peer["rate"],
        "latency_ratio": sides[f"{preset}, one at a time"]["rate"]
        / sides["peer, one at a time"]["rate"],
        "within_one_point": early["top1"] >= peer["top1"] - _ONE_POINT,
        "time_saved_share": (1 - full["rate"] / early["rate"]) / (1 - early["macs"] / full["macs"]),
    }


def measure(source: Path, folder: Path, presets: Sequence[str], values: Any) -> dict[str, Any]:
    """Every figure. The ratios at the top level are those of the first preset."""
    precision, other = ("bfloat16", "float32") if _has_bfloat16() else ("float32", "bfloat16")
    for preset in presets:
        _say(f"Training {preset}, unless it has finished.")
        flags = (
            f"--preset={preset}",
            f"--workdir={folder / preset}",
            f"--data_dir={values.data_dir}",
        )
        Worker("photos", "training", str(source), *flags).close()
    peers = _Peers(source, folder, precision, values.compile)
    least = peers.top1(_FULL) - _ONE_POINT
    smallest = next((size for size in _SMALLER if peers.top1(size) >= least), _FULL)

    workers, about = {}, {}
    for name, size, singly in (
        ("peer", _FULL, False),
        ("peer, smallest size", smallest, False),
        ("peer, one at a time", _FULL, True),
    ):
        workers[name], about[name] = peers.fastest(size, singly)
    ours: dict[str, tuple] = {"fbjax, full pass": (presets[0], precision, {}, False)}
    for preset in presets:
        ours[f"{preset}, early exit"] = (preset, precision, _EARLY_EXIT, False)
        ours[f"{preset}, one at a time"] = (preset, precision, _EARLY_EXIT, True)
        ours[f"{preset}, early exit in {other}"] = (preset, other, _EARLY_EXIT, False)
    for name, (preset, own, *rest) in ours.items():
        workers[name] = Worker("photos", "naming", str(folder / preset), own, *rest)
        about[name] = {"variant": own}
    alike = (
        len({x.accelerated for k, x in workers.items() if "ONNX" not in about[k]["variant"]}) == 1
    )
    require(alike, "Only one of JAX and PyTorch sees the GPU. Install the CUDA build of both.")

    sides = {name: about[name] | side for name, side in _take_turns(workers, peers).items()}
    rates = {x: peak_rate(x) for x in (precision, other)}
    for side in (side for side in sides.values() if "macs" in side):
        side["matmul_share"] = side["macs"] * side["rate"] / rates[side["variant"]]
    packages = ("jax", "torch", "transformers", "onnxruntime")
    return {
        **_ratios(sides, presets[0]),
        "preset": presets[0],
        "by_preset": {preset: _ratios(sides, preset) for preset in presets},
        "sides": sides,
        "photos": len(peers.test),
        "matmul_gflops": {name: 2 * rate / 1e9 for name, rate in rates.items()},
        "hardware": runtime.describe_devices(),
        "versions": {name: importlib.metadata.version(name) for name in packages},
    }


def sides_table(results: dict[str, Any]) -> Table:
    """Each side's speed beside its accuracy."""
    rows = []
    for name, side in results["sides"].items():
        how = side["variant"]
        how += (
            f", {side['size']} pixels, {side['streams']} x {side['batch']}"
            if "size" in side
            else ""
        )
        own = (
            [f"{side['macs'] / 1e9:.2f}", f"{side['matmul_share']:.0%}"]
            if "macs" in side
            else ["", ""]
        )
        rows.append([name, how, f"{side['rate']:.1f}", percent(side["top1"]), *own])
    header = ["Side", "How", "Photos a second", "Top-1", "G multiply-adds", "Of peak rate"]
    return Table(f"{results['photos']:,} photos on {results['hardware']}", header, rows)


def ratios_table(results: dict[str, Any]) -> Table:
    """Speed against the fastest peer."""
    labels = {
        "early_exit_ratio": "Early exit, against the peer at 224 pixels",
        "best_size_ratio": "Early exit, against the peer at its smallest size",
        "pass_ratio": "One full pass",
        "latency_ratio": "One photo at a time, with early exit",
        "time_saved_share": "Share of the saved work that is saved time",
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
    command.flag("workdir", str, "runs/benchmark", "Keeps the models of every side.")
    command.flag("data_dir", str, "", "The cache; by default ~/tensorflow_datasets.")
    command.flag("presets", tuple[str, ...], ("photos_tuned", "photos"), "Those to time.")
    command.flag("compile", bool, True, "Try torch.compile, which takes minutes and a compiler.")
    command.flag("json", bool, False, "Print JSON instead of tables.")
    command.parse(arguments)
    values = command.values
    source = Path(values.source or Path(os.environ.get("FBJAX_TEST_DATA", ""), "caltech"))
    require((source / "test").is_dir(), f"{source} has no test folder. Give --source.")
    require(values.presets, "Name at least one preset.")
    needed = ("torch", "transformers", "onnxruntime", "onnxscript")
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
