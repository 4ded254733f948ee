"""Trains a classifier on your own photos, scores it and writes a report.

Usage: fbjax train SOURCE --workdir=DIR

SOURCE has a folder for each class, with or without train/, val/ and test/ above them. 10 to 30
photos of each class will do. The first run downloads DINOv2 and MobileNetV3 (110 MB).

Example: fbjax train my_photos --workdir=runs/mine

  --workdir             The run's folder. The same command again resumes it.
  --labels              A CSV file of file and class, if there are no class folders.
  --taxonomy            A CSV file of class and group, for coarse answers.
  --preset              photos, the default. images_quick trains a small network from scratch.
  --backbone            Another pretrained model: its Hugging Face name, or its folder.
  --calibration_share   The share of the photos to hold out, in the place of `fbjax calibrate`.
  --data_dir            The cache; by default ~/tensorflow_datasets.
  --helpfull            List every flag.
"""

from fbjax.cli.process import asks_for_help


def main(arguments: list[str]) -> None:
    """Runs the command."""
    if asks_for_help(arguments) and "--helpfull" not in arguments:
        print(__doc__, end="")
        raise SystemExit(0)
    from fbjax.cli import images  # Only now, since it imports JAX.

    command = images.build_command(__doc__.partition("\n  --")[0])
    command.default_preset = "photos"
    images.train(command, arguments)
