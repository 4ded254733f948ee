"""Measures unknown photos, suspect labels and near-copies on real photos, as JSON.

python -m benchmarks.trust --source=DIR --workdir=NEW

DIR holds train/CLASS/ and test/CLASS/, as Caltech-101 does in the manual.
"""

import dataclasses
import json
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image, ImageOps

import fbjax
from fbjax.cli.command import Command
from fbjax.cli.process import run
from fbjax.data.folder_tree import find_media
from fbjax.data.image_files import open_image
from fbjax.data.perceptual_hash import thumbnail
from fbjax.inference.early_exit.request import Request
from fbjax.inference.early_exit.rules import UNKNOWN
from fbjax.inference.early_exit.savings import score_job
from fbjax.inference.predictions import OTHER, Predictions
from fbjax.photos.datasets.near_copies import group_copies
from fbjax.photos.training.features import FeatureStore
from fbjax.photos.training.trainer import PretrainedClassification
from fbjax.system import runtime
from fbjax.system.errors import require
from fbjax.training.checkpoints import Progress

_KNOWN_CLASSES, _SEEDS, _WRONG_SHARE, _DRAWS_OF_FEW = 15, 5, 0.05, 200
_EARLY_EXITS = {"full": Request(), "max_drop": Request(0.01), "0.8": Request(min_confidence=0.8)}


def _train(folder: Path, files: Iterable[Path], names: Iterable[str]) -> dict[str, Any]:
    """`photos` on these files, filed under these names."""
    for index, (file, name) in enumerate(zip(files, names, strict=True)):
        (link := folder / "photos" / name / f"{index}.jpg").parent.mkdir(
            parents=True, exist_ok=True
        )
        link.symlink_to(file.absolute())
    settings = fbjax.PretrainedSettings()
    data = fbjax.load_folders(folder / "photos", pretrained=settings)
    return fbjax.train_classifier(settings, data, folder / "run")


def _unknown(folder: Path, data: fbjax.ImageData) -> dict[str, Any]:
    """Of all the test photos as one job. Their features are cached, so each model reuses them."""
    model: Any = fbjax.load(folder / "run")
    network, variables = model.network.bind(model.variables), model.variables["params"]
    require(not network.config.closer, "This benchmark is for photos that need no closer look.")
    store = FeatureStore(network.config.backbone, variables["backbone"], model.pixels, None)
    looks = map(network.config.look, range(network.iterations))
    features = np.stack([store.features(data.test, look) for look in looks], dtype=np.float32)
    logits = np.stack([network.scales[t] * network.heads[t](x) for t, x in enumerate(features)])
    familiarity = np.stack([network.familiarity(x, t) for t, x in enumerate(features)])
    index = {name: label for label, name in enumerate(model.class_names)}
    labels = np.array([index.get(data.taxonomy.class_names[x], OTHER) for x in data.test.labels])
    outcomes = Predictions.of_logits(logits, labels, model.taxonomy, familiarity).outcomes
    found = {}
    for name, request in _EARLY_EXITS.items():
        unknown = score_job(None, outcomes, request, model.runtime.costs).levels == UNKNOWN
        found[name] = {"known": unknown[labels >= 0].mean(), "others": unknown[labels < 0].mean()}
    return found


def _few_photos(data: fbjax.ImageData) -> dict[str, Any]:
    """Many models of two classes with ten photos each. They are trained in full, and not saved."""
    own, taxonomy = [], fbjax.Taxonomy(class_names=("first", "second"))
    for seed in range(_DRAWS_OF_FEW):
        random = np.random.RandomState(seed)
        classes = random.choice(len(data.taxonomy.class_names), 2, replace=False)
        splits = []
        for images in (data.train, data.test):
            rows = [random.permutation(np.flatnonzero(images.labels == x))[:10] for x in classes]
            part = images.select(np.concatenate(rows))
            splits.append(dataclasses.replace(part, labels=part.labels == classes[1]))
        few = dataclasses.replace(data, train=splits[0], test=splits[1], taxonomy=taxonomy)
        task = PretrainedClassification(fbjax.PretrainedSettings(), few, None)
        results, _ = task.finish(task.initial_state(jax.random.key(0)), Progress()).score()
        own.append(results["unknown"])
    return {"draws": len(own), "known": np.mean(own), "a_tenth_or_more": sum(x >= 0.1 for x in own)}


def _suspects(folder: Path, files: Sequence[Path], random: np.random.RandomState) -> float:
    """The share of the wrong labels that are among as many first suspects."""
    names = [file.parent.name for file in files]
    wrong = random.choice(len(files), round(_WRONG_SHARE * len(files)), replace=False)
    for position in wrong:
        names[position] = random.choice(sorted({x.parent.name for x in files} - {names[position]}))
    first = _train(folder, files, names)["suspects"][: len(wrong)]
    return sum(int(Path(row["file"]).stem) in wrong for row in first) / len(wrong)


def _versions(photo: Image.Image, random: np.random.RandomState) -> list[Image.Image]:
    left, top, right, bottom = random.randint(1, 7, 4).tolist()
    cropped = photo.crop((left, top, photo.width - right, photo.height - bottom))
    return [photo, ImageOps.mirror(photo), cropped, ImageOps.scale(photo, 0.6)]


def _meaningless(folder: Path, files: Sequence[Path]) -> dict[str, Any]:
    """100 photos, dealt at random among four classes, each with three near-copies."""
    random, paths = np.random.RandomState(0), list[Path]()
    folder.mkdir(parents=True)
    for position in random.permutation(len(files))[:100]:
        for version in _versions(open_image(files[position]), random):
            paths.append(folder / f"{len(paths)}.jpg")
            version.save(paths[-1], quality=70)
    results = _train(folder, paths, (str(index // 4 % 4) for index in range(len(paths))))
    counts = {"photos": results["images"]["test"], "series": results["series"]}
    return {"top1": results["top1"][-1], **counts, "chance": 0.25}


def _seconds_to_group(files: Sequence[Path]) -> dict[str, dict[int, float]]:
    """For different parts of photos with three versions each, and for frames of a fixed camera."""
    random = np.random.RandomState(0)
    photos = [open_image(file).resize((240, 180)) for file in files]

    def part() -> Image.Image:
        left, top = random.randint(0, (120, 90)).tolist()
        return photos[random.randint(len(photos))].crop((left, top, left + 120, top + 90))

    def frame() -> Image.Image:
        (scene := photos[0].copy()).paste(
            part().resize((30, 30)), random.randint(150, size=2).tolist()
        )
        return scene

    kinds = {
        "versions": [thumbnail(x) for _ in range(5000) for x in _versions(part(), random)],
        "fixed camera": [thumbnail(frame()) for _ in range(20_000)],
    }
    seconds: dict[str, dict[int, float]] = {kind: {} for kind in kinds}
    for kind, thumbnails in kinds.items():
        for count in (2000, 20_000):
            started = time.perf_counter()
            group_copies(np.array(thumbnails[:count]), np.arange(count))
            seconds[kind][count] = time.perf_counter() - started
    return seconds


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = Command(__doc__)
    command.flag("source", str, "", "The photos.")
    command.flag("workdir", str, "", "A new folder, for the runs.")
    command.parse(arguments)
    source, folder = Path(command.values.source), Path(command.values.workdir)
    require(command.values.source and not folder.exists(), "Give --source, and a new --workdir.")
    data = fbjax.load_folders(source, pretrained=fbjax.PretrainedSettings())
    files, unknown, suspects = list(find_media(source / "train")), [], []
    for seed in range(_SEEDS):
        random = np.random.RandomState(100 + seed)
        classes = random.choice(data.taxonomy.class_names, _KNOWN_CLASSES, replace=False)
        own = [file for file in files if file.parent.name in classes]
        _train(folder / f"known{seed}", own, (file.parent.name for file in own))
        unknown.append(_unknown(folder / f"known{seed}", data))
        suspects.append(_suspects(folder / f"wrong{seed}", own, random))
    results = {
        "unknown": unknown,
        "few_photos": _few_photos(data),
        "suspects_found": suspects,
        "meaningless": _meaningless(folder / "meaningless", files),
        "seconds_to_group": _seconds_to_group(files),
        "hardware": runtime.describe_devices(),
    }
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    run(main)
