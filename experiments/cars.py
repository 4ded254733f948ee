"""Trains a feedback network or a baseline on Stanford Cars, scores it and writes a report.

python -m experiments.cars --source=DIR --workdir=runs/cars [--preset=NAME] [--backbone=NAME]
"""

import logging

from experiments.classifier_command import ClassifierCommand
from experiments.command import run, show_skipped
from fbjax.classification.datasets.cars import load_cars
from fbjax.classification.settings import ClassifierSettings
from fbjax.classification.trainer import train_classifier
from fbjax.errors import require

_log = logging.getLogger("fbjax.cars")


def build_command() -> ClassifierCommand:
    """The command's flags."""
    command = ClassifierCommand(__doc__, ("cars_",), "cars_quick")
    command.data_flags("A copy with the devkit, with cars_annos.mat, or in class folders.")
    command.flag("crop", bool, True, "Cut each image to its box. cars_quick has --nocrop.")
    command.flag("image_size", int, 64, "The side to which images are stretched.")
    command.settings_flags()
    return command


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = build_command()
    command.parse(arguments)
    values, pretrained = command.values, command.pretrained()
    settings = pretrained or command.settings(ClassifierSettings)
    require(values.source, "Give --source, a copy of Stanford Cars. It has no official download.")
    command.join_hosts()
    if not values.crop:
        _log.info("Using whole images. If they are not yet cropped to the car, pass --crop.")
    data = load_cars(
        values.source,
        values.image_size,
        crop=values.crop,
        data_dir=values.data_dir,
        pretrained=pretrained,
    )
    show_skipped(data.skipped)
    train_classifier(settings, data, command.workdir, data_dir=values.data_dir)
    command.show_results()


if __name__ == "__main__":
    run(main)
