"""Scores `photos` beside other ways to spend the work of a closer look. Prints JSON.

python -m benchmarks.looks --source=DIR --workdir=NEW [--camera_days]

DIR holds train/CLASS/ and test/CLASS/. With --camera_days it holds CLASS/ instead, and each of five
folds keeps a camera's day together. A file's name then begins with its camera and a space.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image
from sklearn.model_selection import StratifiedGroupKFold

import fbjax
from fbjax.cli.command import Command
from fbjax.cli.process import run
from fbjax.data.folder_tree import find_media
from fbjax.data.holding_out import assign_folds
from fbjax.photos.backbones.multiscale import BackbonePass
from fbjax.photos.evaluation import examples
from fbjax.photos.evaluation.new_images import predict_new
from fbjax.photos.training.features import FeatureStore
from fbjax.photos.training.heads import Head, cross_validate, fit_head
from fbjax.photos.training.mixing import fit_mixing
from fbjax.system import runtime
from fbjax.system.errors import require

_PLAIN_SIZE = 266  # It takes 9.0 G multiply-adds, and a whole look with a closer one 8.9 G.
_CENTRAL_BOX = [0.5, 0.25, 0.5, 0.75]  # It becomes a square of half the photo's height.


def _by_camera_and_day(source: Path, folder: Path) -> Iterator[Path]:
    """Folders of links, each with train/ and test/."""
    files = list(find_media(source))
    days = (Image.open(file).getexif()[ExifTags.Base.DateTime][:10] for file in files)
    groups = [f"{file.name.split()[0]} {day}" for file, day in zip(files, days, strict=True)]
    folds = StratifiedGroupKFold(5, shuffle=True, random_state=0)
    for fold, parts in enumerate(folds.split(files, [x.parent.name for x in files], groups)):
        for split, positions in zip(("train", "test"), parts, strict=True):
            for file in (files[i] for i in positions):
                link = folder / f"fold{fold}" / split / file.relative_to(source)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(file.absolute())
        yield folder / f"fold{fold}"


def _control(model: Any, source: Path, central: bool, **changes: Any) -> float:
    """The top-1 of one look, or of the largest whole look and then the central box."""
    settings = fbjax.PretrainedSettings(**changes)
    data = fbjax.load_folders(source, pretrained=settings)
    pixels = data.pixel_format(model.pixels.mean, model.pixels.deviation)
    backbone = model.network.config.backbone, model.variables["params"]["backbone"]
    store, folds = FeatureStore(*backbone, pixels, None), assign_folds(data.train, 5)
    sizes = model.network.config.sizes[-2:] if central else [pixels.side]

    def features(images: fbjax.ImageSet, t: int) -> np.ndarray:
        if not t:
            return store.features(images, BackbonePass(sizes[0]))
        return store.closer_features(images, np.tile(_CENTRAL_BOX, (len(images), 1)), sizes[1])

    def logits(t: int) -> tuple[np.ndarray, np.ndarray]:
        def fit(rows: Any) -> Head:
            options = data.taxonomy, settings.objective, settings.head_penalty
            return fit_head(own[rows], data.train.labels[rows], *options)

        own = features(data.train, t)
        return cross_validate(own, folds, fit, range(5)), fit(slice(None))(features(data.test, t))

    held_out, test = map(np.stack, zip(*map(logits, range(len(sizes))), strict=True))
    answers = fit_mixing(held_out, data.train.labels, (False, True))(test)[-1].argmax(-1)
    return float(np.mean(answers == data.test.labels))


def _measure(source: Path, folder: Path, values: Any) -> dict[str, Any]:
    settings = fbjax.PretrainedSettings(first_backbone="")  # As the controls have none.
    fbjax.train_classifier(settings, fbjax.load_folders(source, pretrained=settings), folder)
    model: Any = fbjax.load(folder)
    test = predict_new(model, examples.labelled(source, None, model)).predictions.outcomes
    found = {
        "photos": test.images,
        "sizes": model.network.config.sizes,
        "box_by": model.pixels.looks_closer
        and ("learned" if model.variables["params"]["pointer"]["kernel"].any() else "attention"),
        "top1": test.fine_right[-1].mean(),
        "top1_before": test.fine_right[-2].mean(),
        "macs": model.runtime.costs.of_answer(len(model.macs) - 1),
    }
    if values.controls:
        found["plain_top1"] = _control(model, source, False, sizes=(_PLAIN_SIZE,))
        found["central_box_top1"] = _control(model, source, True)
        found["centre_crop_top1"] = _control(model, source, False, whole_frame=False)
    return found


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = Command(__doc__)
    command.flag("source", str, "", "The photos.")
    command.flag("workdir", str, "", "A new folder, for the runs.")
    command.flag("camera_days", bool, False, "Cross-validate by camera and day.")
    command.flag("controls", bool, True, "Score the other ways too.")
    command.parse(arguments)
    values, folder = command.values, Path(command.values.workdir)
    require(values.source and not folder.exists(), "Give --source, and a new --workdir.")
    source = Path(values.source)
    sources = _by_camera_and_day(source, folder) if values.camera_days else [source]
    runs = [_measure(x, folder / f"run{i}", values) for i, x in enumerate(sources)]
    counts, keys = [x["photos"] for x in runs], [x for x in runs[0] if "top1" in x or "macs" in x]
    means = {key: np.average([x[key] for x in runs], weights=counts) for key in keys}
    about = {"photos": sum(counts), "hardware": runtime.describe_devices()}
    print(json.dumps({**means, **about, "runs": runs}, indent=1))


if __name__ == "__main__":
    run(main)
