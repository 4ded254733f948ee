"""Trains a feedback or a feedforward Hourglass on MPII, scores it and writes a report.

python -m experiments.pose --source=DIR --workdir=runs/pose [--preset=NAME]
"""

import fbjax
from fbjax.cli.command import show_skipped
from fbjax.cli.process import run
from fbjax.cli.training import TrainingCommand
from fbjax.pose.trainer import CLASSIFIER_ONLY
from fbjax.system.errors import require


def build_command() -> TrainingCommand:
    """The command's flags."""
    source = "A copy of MPII: images/, with annot/, annotations/ or the official .mat."
    command = TrainingCommand(__doc__, fbjax.PoseSettings, "pose_quick", ("pose_",), source)
    command.flag("image_size", int, 256, "The side to which each person's window is resized.")
    command.hide(*CLASSIFIER_ONLY)
    return command


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = build_command()
    command.parse(arguments)
    require(command.values.source, "Give --source, a copy of MPII Human Pose.")
    values, settings = command.values, command.start()
    data = fbjax.load_mpii(values.source, values.image_size, data_dir=values.data_dir)
    show_skipped(data.skipped)
    fbjax.train_pose(settings, data, command.workdir)
    command.show_results()


if __name__ == "__main__":
    run(main)
