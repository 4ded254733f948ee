"""Trains a feedback network or a baseline on Stanford Cars, scores it and writes a report.

python -m experiments.cars --source=DIR --workdir=runs/cars [--preset=NAME] [--backbone=NAME]
"""

import logging

import fbjax
from fbjax.cli.command import show_skipped
from fbjax.cli.process import run
from fbjax.cli.training import TrainingCommand
from fbjax.system.errors import require

_log = logging.getLogger("fbjax.cars")


def build_command() -> TrainingCommand:
    """The command's flags."""
    presets = ("photos", "cars_")
    source = "A copy with the devkit, with cars_annos.mat, or in class folders."
    command = TrainingCommand(
        __doc__, fbjax.ClassifierSettings, "cars_quick", presets, source, fbjax.PretrainedSettings
    )
    command.flag("crop", bool, True, "Cut each image to its box. cars_quick has --nocrop.")
    command.flag("image_size", int, 64, "The side to which images are stretched.")
    return command


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = build_command()
    command.parse(arguments)
    values = command.values
    require(values.source, "Give --source, a copy of Stanford Cars. It has no official download.")
    settings = command.start()
    if not values.crop:
        _log.info("Using whole images. If they are not yet cropped to the car, pass --crop.")
    options = {"data_dir": values.data_dir, "pretrained": settings if values.backbone else None}
    data = fbjax.load_cars(values.source, values.image_size, crop=values.crop, **options)
    show_skipped(data.skipped)
    fbjax.train_classifier(settings, data, command.workdir, data_dir=values.data_dir)
    command.show_results()


if __name__ == "__main__":
    run(main)
