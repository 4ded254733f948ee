"""Measures unknown photos, suspect labels and near-copies on real photos, as JSON.

python -m benchmarks.trust --source=DIR --workdir=NEW

DIR holds train/CLASS/ and test/CLASS/, as Caltech-101 does in the manual.
"""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from PIL import Image, ImageOps

import fbjax
from fbjax.cli.command import Command
from fbjax.cli.process import run
from fbjax.data.folder_tree import find_media
from fbjax.data.image_files import open_image
from fbjax.inference.early_exit.request import UNKNOWN_RATE, Request
from fbjax.inference.early_exit.rules import UNKNOWN
from fbjax.inference.early_exit.savings import score_job
from fbjax.inference.predictions import OTHER, Predictions
from fbjax.photos.backbones.familiarity import familiarity
from fbjax.photos.training.choosing import Looks
from fbjax.photos.training.features import FeatureStore
from fbjax.photos.training.known import fit_known, unrelated_photos
from fbjax.system import runtime
from fbjax.system.errors import require

_KNOWN_CLASSES, _SEEDS, _WRONG_SHARE, _DRAWS_OF_FEW = 15, 5, 0.05, 200
_EARLY_EXITS = {"default": Request(), "full": Request(max_drop=0)}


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
    """Of all the test photos as one job, in float32. Each model reuses their cached features."""
    model: Any = fbjax.load(folder / "run")
    network = model.network.bind(model.variables)
    require(not network.config.closer, "This benchmark is for photos that need no closer look.")
    features = [np.float32(x) for x in _features(model, data.test)]
    logits = np.stack([network.scales[t] * network.heads[t](x) for t, x in enumerate(features)])
    familiarity = np.stack([network.familiarity(x, t) for t, x in enumerate(features)])
    index = {name: label for label, name in enumerate(model.class_names)}
    labels = np.array([index.get(data.taxonomy.class_names[x], OTHER) for x in data.test.labels])
    outcomes = Predictions.of_logits(logits, labels, model.taxonomy, familiarity).outcomes
    found = {}
    for name, request in _EARLY_EXITS.items():
        scored = score_job(None, outcomes, request, model.runtime.costs, model.default_exit)
        unknown, own = scored.levels == UNKNOWN, labels >= 0
        found[name] = {"known": unknown[own].mean(), "others": unknown[~own].mean()}
        found[name] |= {"top1": scored.right[own].mean(), "first": np.mean(scored.exits[own] == 0)}
    return found


def _features(model: Any, images: fbjax.ImageSet) -> list[np.ndarray]:
    """What each of the model's heads reads."""
    config, params = model.network.config, model.variables["params"]
    first_pixels = config.first.pixels(model.pixels)
    first = FeatureStore(config.first.backbone, params["first"], first_pixels, None)
    store = FeatureStore(config.backbone, params["backbone"], model.pixels, None)
    return Looks(config, first_store=first).whole_features(store, images)


def _few_photos(model: Any, data: fbjax.ImageData) -> dict[str, Any]:
    """Many thresholds, each for two classes of ten photos, with this model's last look."""
    unrelated = unrelated_photos(model.pixels.size)
    train, test, strange = (_features(model, x)[-1] for x in (data.train, data.test, unrelated))
    own = []
    for random in map(np.random.RandomState, range(_DRAWS_OF_FEW)):
        classes = random.choice(len(data.taxonomy.class_names), 2, replace=False)
        members = (np.flatnonzero(data.train.labels == label) for label in classes)
        rows = np.concatenate([random.permutation(x)[:10] for x in members])
        few = data.train.select(rows)
        known, _ = fit_known(train[rows], few.labels, few.series_numbers(), strange)
        new = jnp.asarray(test[np.isin(data.test.labels, classes)], jnp.float32)
        own.append(float(np.mean(familiarity(new, known) < UNKNOWN_RATE)))
    return {"draws": len(own), "known": np.mean(own), "a_tenth_or_more": sum(x >= 0.1 for x in own)}


def _suspects(folder: Path, files: Sequence[Path], random: np.random.RandomState) -> float:
    """The share of the wrong labels that are among as many first suspects."""
    names = [file.parent.name for file in files]
    wrong = random.choice(len(files), round(_WRONG_SHARE * len(files)), replace=False)
    for position in wrong:
        names[position] = random.choice(sorted({x.parent.name for x in files} - {names[position]}))
    first = _train(folder, files, names)["suspects"][: len(wrong)]
    return sum(int(Path(row["file"]).stem) in wrong for row in first) / len(wrong)


def versions(photo: Image.Image, random: np.random.RandomState) -> list[Image.Image]:
    """A photo, and three near-copies of it."""
    left, top, right, bottom = random.randint(1, 7, 4).tolist()
    cropped = photo.crop((left, top, photo.width - right, photo.height - bottom))
    return [photo, ImageOps.mirror(photo), cropped, ImageOps.scale(photo, 0.6)]


def _meaningless(folder: Path, files: Sequence[Path]) -> dict[str, Any]:
    """100 photos, dealt at random among four classes, each with three near-copies."""
    random, paths = np.random.RandomState(0), list[Path]()
    folder.mkdir(parents=True)
    for position in random.permutation(len(files))[:100]:
        for version in versions(open_image(files[position]), random):
            paths.append(folder / f"{len(paths)}.jpg")
            version.save(paths[-1], quality=70)
    results = _train(folder, paths, (str(index // 4 % 4) for index in range(len(paths))))
    counts = {"photos": results["images"]["test"], "series": results["series"]}
    return {"top1": results["default"]["top1"], **counts, "chance": 0.25}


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
        "few_photos": _few_photos(fbjax.load(folder / "known0/run"), data),
        "suspects_found": suspects,
        "meaningless": _meaningless(folder / "meaningless", files),
        "hardware": runtime.describe_devices(),
    }
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    run(main)
