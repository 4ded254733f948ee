"""Trains a classifier on your own images, scores it and writes a report.

python -m experiments.images --source=DIR --workdir=runs/mine [--init_from=cifar100]

DIR holds CLASS/ or GROUP/CLASS/ folders, with or without train/ and test/ above them.
"""

from experiments.command import run, show_skipped
from experiments.training_command import TrainingCommand
from fbjax.classification.classifier import Classifier
from fbjax.classification.datasets.folders import load_folders
from fbjax.classification.datasets.prepared import load_prepared
from fbjax.classification.settings import ClassifierSettings
from fbjax.classification.trainer import train_classifier
from fbjax.errors import require
from fbjax.saved_models import load_as


def build_command() -> TrainingCommand:
    """The command's flags."""
    command = TrainingCommand(__doc__, ("images_", "cifar_"), "images_quick", "widths")
    command.data_flags("The folder of images.")
    command.flag("dataset", str, "", "Instead, a set that TFDS has prepared as ArrayRecord.")
    command.flag("taxonomy", str, "", "A CSV file of class and group.")
    command.flag("image_size", int, 32, "The side to which images are cropped and resized.")
    command.flags_for(ClassifierSettings)
    return command


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = build_command()
    command.parse(arguments)
    values = command.values
    require(bool(values.source) != bool(values.dataset), "Give either --source or --dataset.")
    command.join_hosts()
    if values.init_from:  # The model's own settings replace the preset's, but not the user's flags.
        parent = load_as(Classifier, values.init_from)
        inherited = vars(parent.architecture) | {"image_size": parent.pixels.size}
        for name in inherited.keys() - command.given - {"precision", "convolution", "remat"}:
            values[name].value = inherited[name]
    settings = command.settings(ClassifierSettings)
    load = load_folders if values.source else load_prepared
    data = load(
        values.source or values.dataset,
        values.image_size,
        taxonomy=values.taxonomy,
        data_dir=values.data_dir,
    )
    show_skipped(data.skipped)
    train_classifier(settings, data, command.workdir)
    command.show_results()


if __name__ == "__main__":
    run(main)
