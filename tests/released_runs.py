"""The runs in tests/fixtures. Never write them again: migrate.

A release writes its own, with itself first on the path:
python -m tests.released_runs FOLDER RECIPE...

Each recipe uses public names alone, and runs in a scratch folder.
"""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import flax.linen as nn
import numpy as np
from PIL import Image, ImageOps

import fbjax
from fbjax.system.settings import from_flat
from tests import backbones, scenes, stick_people, tiny

IMAGES = tiny.images(12, 0)[0]
GROUPED = ("warm/red", "warm/green", "cold/blue", "cold/dark")
RESNET = {"network": "resnet", "widths": (4, 8), "strides": (2, 1), "depth": 4, "exits": (2,)}
OPTIONS = [{}, {"min_confidence": 0.7}]


def write_bitmaps(root, count=120, seed=0):
    """BMP files, whose bytes and so whose splits depend on no library's version."""
    for index, (image, label) in enumerate(zip(*tiny.images(count, seed), strict=True)):
        (folder := Path(root, GROUPED[label])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index}.bmp")
    return root


class Own(nn.Module):
    iterations: int = 2

    @nn.compact
    def __call__(self, carry, images, iteration, train):
        x = nn.Dense(6, name="body")(images.mean((1, 2))) + (0 if carry is None else carry)
        return x, nn.Dense(4, name="head")(nn.BatchNorm(not train, name=f"norm{iteration}")(x))


def feedback(folder):
    fbjax.train_classifier(
        tiny.settings(), fbjax.load_folders(write_bitmaps("photos", 500), 8), folder
    )


def resnet(folder):
    fbjax.train_classifier(tiny.settings(**RESNET, last_only=True), tiny.data(), folder)


def own(folder):
    settings = fbjax.ClassifierSettings(steps=40, checkpoint_every=20, calibration_share=0.2)
    fbjax.train_classifier(settings, tiny.data(), folder, network=Own())


def photos(folder, **changes):
    changes = {"whole_frame": False} | changes  # As format 2 did.
    settings = fbjax.PretrainedSettings(backbone=backbones.write(Path("backbone")), **changes)
    data = fbjax.load_folders(write_bitmaps("photos", 500), pretrained=settings)
    fbjax.train_classifier(settings, data, folder)


def write_mirrored(root, count=30):
    """Pictures, each beside its mirror, in three classes that mean nothing."""
    for seed in range(count):
        picture = scenes.picture(seed, (32, 24))
        for kind, image in enumerate((picture, ImageOps.mirror(picture))):
            scenes.save(image, Path(root, "abc"[seed % 3], f"{seed}_{kind}.bmp"))
    return root


def mirrored(folder):
    data = fbjax.load_folders(write_mirrored("photos"), 8)
    fbjax.train_classifier(tiny.settings(calibration_share=0.1), data, folder)


def hourglass(folder, network="feedback"):
    source = stick_people.write_json(Path("mpii"), stick_people.rows(Path("mpii"), 40))
    options = {"network": network, "stem_widths": (4,), "stem_strides": (2,), "widths": (4,)}
    options |= {"strides": (2,), "depth": 2, "batch_size": 8, "steps": 20, "learning_rate": 0.02}
    if network == "feedback":
        options |= {"iterations": 2, "gates": "light", "cell": "rnn", "checkpoint_every": 10}
    fbjax.train_pose(from_flat(fbjax.PoseSettings, options), fbjax.load_mpii(source, 16), folder)


def adder(folder):
    fbjax.train_adder(fbjax.AdderSettings(log_every=100, checkpoint_every=300), folder)


RECIPES = (feedback, resnet, own, photos, mirrored, hourglass, adder)


def load(folder, name):
    return fbjax.load(folder, network=Own() if name == "own" else None)


def answers(model):
    """What must come out the same, as JSON: numbers to within rounding, and the rest exactly."""
    if isinstance(model, fbjax.Adder):
        return [0], [model.add(958, 67), model.add(10**40 - 1, 1), model.count_mistakes()]
    if isinstance(model, fbjax.PoseEstimator):
        return (model.joints(IMAGES[:1]) / 100).tolist(), model.macs
    found = (model.classify(IMAGES, **options) for options in OPTIONS)
    exact = [[x.names, x.levels, x.iterations.tolist(), x.macs.tolist(), x.promise] for x in found]
    return np.round(model.probabilities(IMAGES).astype(float), 6).tolist(), exact


def write(out, names):
    """Each run keeps its end, and the checkpoint before its last."""
    found = {}
    for recipe in (x for x in RECIPES if x.__name__ in names):
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            recipe(run := Path("runs", name := recipe.__name__))
            if recipe is feedback:  # It then holds an earlier calibration too.
                command = ["fbjax", "calibrate", f"--model={run}", write_bitmaps("new", 200, 1)]
                subprocess.run([sys.executable, "-m", *command], check=True)
            found[name] = answers(load(run, name))
            _, *last = sorted((run / "checkpoints").iterdir(), key=lambda path: int(path.name))
            for path in (run / "events", *last):
                shutil.rmtree(path)
            shutil.copytree(run, out / name, ignore=shutil.ignore_patterns("*.html", ".lock"))
    (out / "answers.json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]).absolute(), sys.argv[2:])
