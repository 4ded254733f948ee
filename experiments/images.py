"""Trains a classifier on your own images, scores it and writes a report.

python -m experiments.images --preset=photos --source=DIR --workdir=runs/mine

DIR holds CLASS/ or GROUP/CLASS/ folders, with or without train/, val/ and test/ above them. The
preset `photos` builds on a pretrained backbone. Without it, a small network learns from scratch.
"""

from fbjax.cli import images
from fbjax.cli.process import run
from fbjax.cli.training import TrainingCommand


def build_command() -> TrainingCommand:
    """The command's flags."""
    return images.build_command(__doc__)


def main(arguments: list[str]) -> None:
    """Runs the command."""
    images.train(build_command(), arguments)


if __name__ == "__main__":
    run(main)
