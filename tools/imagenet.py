"""Makes the shipped model `imagenet`: all of it but the weights, which `load` downloads.

python -m tools.imagenet --source=DIR --labels=val.txt --classes=synset_words.txt

DIR holds any of ImageNet's validation photos. In the order of their names, the first 400 are left
for testing, the next 200 fit each look's temperature, and the rest calibrate. It prints the
figures of the manual as JSON.
"""

import json
import sys
from pathlib import Path

import numpy as np

from fbjax.classification.datasets.splits import divide_published
from fbjax.cli.command import Command
from fbjax.cli.process import run
from fbjax.data.folder_tree import find_media
from fbjax.data.image_set import ImageSet
from fbjax.data.pixels import PixelFormat
from fbjax.inference.early_exit.promises import Calibration
from fbjax.inference.early_exit.scoring import Outcomes
from fbjax.inference.predictions import Predictions
from fbjax.photos.backbones import checkpoint
from fbjax.photos.backbones.hub import MOBILENET, PINNED
from fbjax.photos.backbones.multiscale import FirstLook, MultiScaleConfig, MultiScaleNetwork
from fbjax.photos.classifier import Classifier
from fbjax.photos.datasets.photo_cache import load_photos
from fbjax.photos.training.choosing import Looks, Steering
from fbjax.photos.training.features import FeatureStore
from fbjax.photos.training.heads import Head
from fbjax.photos.training.mixing import fit_mixing
from fbjax.photos.training.pointing import by_attention
from fbjax.storage.bundles import Bundle, read_bundle, write_bundle
from fbjax.system.errors import require
from tools import wordnet

SOURCE = {
    "checkpoint": "timm/resnet50.a1_in1k",
    "revision": "767268603ca0cb0bfe326fa87277f19c419566ef",
}
FIRST = {"checkpoint": MOBILENET, "revision": PINNED[MOBILENET]}
_TEST, _FIT, _CALIBRATION = slice(400), slice(400, 600), slice(600, None)


def _command() -> Command:
    command = Command(__doc__)
    command.flag("source", str, "", "The folder of photos.")
    command.flag("labels", str, "", "A file's name and its class's index, on each line.")
    command.flag("classes", str, "", "A line for each class, which starts with its WordNet id.")
    command.flag("wordnet", str, "/usr/share/wordnet", "WordNet 3.0's database.")
    command.flag("sizes", tuple[int, ...], (224, 224), "The ResNet's looks. The last is closer.")
    command.flag("data_dir", str, "", "The cache.")
    command.flag("out", str, "fbjax/shipped/imagenet", "The model's folder.")
    return command


def _save_without_weights(model: Classifier, folder: Path) -> None:
    model.save(folder)
    description, arrays, _ = read_bundle(folder)
    description["network"]["download"] = {**SOURCE, "first": FIRST}
    downloaded = "params.backbone", "params.first", "params.head"
    ours = {k: x for k, x in arrays.items() if not k.startswith(downloaded)}
    write_bundle(folder, Bundle(description, ours))


def main(arguments: list[str]) -> None:
    """Runs the script."""
    command = _command()
    command.parse(arguments)
    values = command.values
    require(values.source and values.labels and values.classes, "See --help for what it needs.")
    ids = [line.split()[0] for line in Path(values.classes).read_text("utf-8").splitlines()]
    taxonomy = wordnet.imagenet_taxonomy(Path(values.wordnet), ids)
    index = dict(line.split() for line in Path(values.labels).read_text("utf-8").splitlines())
    files = [(path, int(index[path.name])) for path in find_media(Path(values.source))]

    own = checkpoint.read_preprocessing(**SOURCE)
    pixels = PixelFormat(**own._replace(size=own.window, stretch=True)._asdict(), looks_closer=True)
    splits = {"train": files[_TEST.stop :], "test": files[_TEST]}
    data = load_photos("ImageNet", splits, taxonomy, pixels, values.data_dir, divide_published)
    backbone = checkpoint.read_backbone(**SOURCE).config
    small, expected = checkpoint.read_backbone(**FIRST), checkpoint.read_preprocessing(**FIRST)
    first, sizes = FirstLook.of(small.config, expected, pixels), (expected.window, *values.sizes)
    config = MultiScaleConfig(backbone=backbone, sizes=sizes, first=first, closer=True)
    network = MultiScaleNetwork(config, len(ids))
    params = checkpoint.own_classifiers(config, **SOURCE, first=FIRST)
    store = FeatureStore(backbone, params["backbone"], pixels, values.data_dir)
    first_store = FeatureStore(small.config, small.params, first.pixels(pixels), values.data_dir)
    pointer = by_attention(backbone.channels)
    looks = Looks(
        config, Steering("attention", config.look(len(sizes) - 2), pointer, {}), first_store
    )

    def logits(images: ImageSet) -> np.ndarray:
        features, _ = looks.features(store, images)
        return np.stack([Head(**params[f"heads_{t}"])(x) for t, x in enumerate(features)])

    heads = np.concatenate([logits(data.test), logits(data.train)], 1)
    labels = np.concatenate([data.test.labels, data.train.labels])
    follows = [network.follows(t) for t in range(network.iterations)]
    mixing = fit_mixing(heads[:, _FIT], labels[_FIT], follows)

    def outcomes(rows: slice) -> Outcomes:
        return Predictions.of_logits(mixing(heads[:, rows]), labels[rows], taxonomy).outcomes

    known = Calibration(outcomes(_CALIBRATION), shipped=True, images="ImageNet validation photos")
    variables = {"params": params | mixing._asdict() | {"pointer": pointer._asdict()}}
    model = Classifier(network, taxonomy, pixels, variables, known)
    _save_without_weights(model, Path(values.out))
    notice = Path(values.out).with_name("WORDNET_LICENSE")
    notice.write_text(wordnet.licence(Path(values.wordnet)), "utf-8")

    results = {"sizes": sizes, "first_look": True, "closer": True}
    results |= {"macs": model.macs, "follows": follows}
    for name, rows in {"test": _TEST, "fit": _FIT, "calibration": _CALIBRATION}.items():
        top1 = outcomes(rows).fine_right.mean(1).tolist()
        results[name] = {"images": len(labels[rows]), "top1": top1}
    json.dump(results, sys.stdout, indent=1)


if __name__ == "__main__":
    run(main)
