"""Trains a feedback or a feedforward Hourglass on MPII, scores it and writes a report.

python -m experiments.pose --source=DIR --workdir=runs/pose [--preset=NAME]
"""

from experiments.command import run, show_skipped
from experiments.training_command import TrainingCommand
from fbjax.errors import require
from fbjax.pose.mpii import load_mpii
from fbjax.pose.trainer import CLASSIFIER_ONLY, PoseSettings, train_pose


def build_command() -> TrainingCommand:
    """The command's flags."""
    command = TrainingCommand(__doc__, ("pose_",), "pose_quick", defining_flag="widths")
    command.data_flags("A copy of MPII: images/, with annot/, annotations/ or the official .mat.")
    command.flag("image_size", int, 256, "The side to which each person's window is resized.")
    command.flags_for(PoseSettings)
    command.hide(*CLASSIFIER_ONLY)
    return command


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = build_command()
    command.parse(arguments)
    require(command.values.source, "Give --source, a copy of MPII Human Pose.")
    command.join_hosts()
    command.keep_released_presets(arguments)
    values, settings = command.values, command.settings(PoseSettings)
    data = load_mpii(values.source, values.image_size, data_dir=values.data_dir)
    show_skipped(data.skipped)
    train_pose(settings, data, command.workdir)
    command.show_results()


if __name__ == "__main__":
    run(main)
