"""Training with the preset `photos`, from files, against a linear probe in PyTorch. Prints JSON.

python -m benchmarks.pretrained --source=DIR --workdir=runs/timed

DIR holds train/CLASS/ and test/CLASS/. The probe needs the extra `reference`.
"""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import fbjax
from benchmarks import linear_probe
from benchmarks.worker import Worker
from benchmarks.workloads import device_peak_bytes  # noqa: F401 - A worker asks for it.
from experiments import cars, images
from fbjax.cli.command import Command
from fbjax.cli.process import run
from fbjax.data.folder_tree import find_media
from fbjax.system import runtime
from fbjax.system.errors import require


def training(is_cars: bool, flags: list[str]) -> Callable[[], object]:
    """The training command."""
    return lambda: cars.main(["--nocrop", *flags]) if is_cars else images.main(flags)


def _linear_probe(backbone: str, source: Path, stretch: bool) -> dict[str, float]:
    train, test = (list(find_media(source / split)) for split in ("train", "test"))
    with tempfile.TemporaryDirectory() as folder:
        listing, out = Path(folder, "files.txt"), f"{folder}/features.npy"
        listing.write_text("\n".join(map(str, train + test)), "utf-8")
        worker = Worker("torch_backbone", "embedding", backbone, str(listing), stretch, out)
        worker.close()
        labels = [file.parent.name for file in train + test]
        top1 = linear_probe.fit(np.load(out), labels, len(train))["top1"]
    return {"torch_embed_seconds": worker.first_seconds, "probe_top1": top1}


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = Command(__doc__)
    command.flag("source", str, "", "The photos.")
    command.flag("workdir", str, "", "A new folder, for the run and its cache.")
    command.flag("backbone", str, fbjax.PretrainedSettings.backbone, "A name or a folder.")
    command.flag(
        "cars", bool, False, "Train with experiments.cars, and stretch the probe's photos."
    )
    command.flag("sizes", str, "", "As for training.")
    command.flag("probe", bool, True, "Run PyTorch too.")
    command.parse(arguments)
    values, folder = command.values, Path(command.values.workdir)
    require(values.source and not folder.exists(), "Give --source, and a new --workdir.")
    flags = [
        f"--source={values.source}",
        f"--backbone={values.backbone}",
        f"--sizes={values.sizes}",
    ]
    flags += [f"--workdir={folder / 'run'}", f"--data_dir={folder / 'cache'}"]

    started = time.perf_counter()  # With the imports, the compiling and the report.
    worker = Worker("pretrained", "training", values.cars, flags)
    worker.close()
    seconds, text = time.perf_counter() - started, (folder / "run/results.json").read_bytes()
    results = json.loads(text)
    found = {
        "photos": results["images"]["train"]
        + results["images"]["test"] * (not results["cross_validated"]),
        "sizes": results["sizes"],
        "closer": results["closer"],
        "seconds": seconds,
        "peak_bytes": worker.peak_bytes,
        **(
            _linear_probe(values.backbone, Path(values.source), values.cars) if values.probe else {}
        ),
        "hardware": runtime.describe_devices(),
    }
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    run(main)
