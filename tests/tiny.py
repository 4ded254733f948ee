"""A classification task that a very small network learns in a few dozen steps."""

import functools

import jax
import numpy as np
from PIL import Image

import fbjax
from fbjax.classification.trainer import classification_task, split_images
from fbjax.data.pixels import PixelFormat
from fbjax.system.settings import from_flat
from fbjax.training.images import read_parent
from fbjax.training.workflow import run_task

TAXONOMY = fbjax.Taxonomy.from_groups(
    ["<script>", "$x_1$", "crème", "dark"], ["bright", "bright", "dim", "dim"]
)
FLAGS = {
    "stem_widths": (4,),
    "widths": (8,),
    "strides": (2,),
    "stack": 1,
    "iterations": 3,
    "gates": "light",
    "cell": "gru",
    "learning_rate": 0.05,
    "crop_padding": 1,
    "batch_size": 16,
    "steps": 60,
    "log_every": 20,
    "checkpoint_every": 15,
    "validation_share": 0.1,
    "calibration_share": 0.3,
}
_COLOURS = np.array([[170, 130, 130], [130, 170, 130], [90, 90, 130], [90, 90, 90]])


def images(count, seed):
    """Noisy 8x8 images of four colours, some of them too far off to tell."""
    random, labels = np.random.RandomState(seed), np.arange(count) % 4
    colours = _COLOURS[labels] + random.normal(0, 12, (count, 3))
    pixels = colours[:, None, None] + random.normal(0, 30, (count, 8, 8, 3))
    return pixels.clip(0, 255).astype(np.uint8), labels


@functools.cache
def data():
    train, test = (fbjax.ImageSet.from_arrays(*images(n, n)) for n in (1200, 203))
    return fbjax.ImageData("colours", train, test, TAXONOMY, fingerprint="colours")


def settings(**changes):
    return from_flat(fbjax.ClassifierSettings, FLAGS | changes)


def splits(its_settings, its_data):
    return split_images(its_settings, its_data, read_parent(its_settings, fbjax.Classifier))


def untrained(task, taxonomy, size, seed=0):
    """A model with the task's first variables."""
    pixels = PixelFormat(size=size, mean=(128,) * 3, deviation=(64,) * 3)
    variables = task.initial_variables(jax.random.key(seed))
    return fbjax.Classifier(task.network, taxonomy, pixels, variables)


def fit(folder, its_settings=None, its_data=None, network=None):
    """`train_classifier` without the report."""
    return run_task(
        classification_task(its_settings or settings(), its_data or data(), network), folder
    )


def flags(**changes):
    """The same settings for a command."""
    values = FLAGS | {"stem_strides": (1,), "first_kernel": 3, "head_width": 0} | changes
    values = {"optimizer": "sgd", "one_iteration_share": 0, "image_size": 8} | values
    return [f"--{name}={','.join(map(str, np.ravel(value)))}" for name, value in values.items()]


def write_folders(root, count=48, names=("red", "green", "blue", "dark"), seed=0):
    """Saves images as root/NAME/N.png."""
    for index, (image, label) in enumerate(zip(*images(count, seed), strict=True)):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / names[label] / f"{index}.png")
    return root
