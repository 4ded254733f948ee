"""Trains a feedback network or a baseline on CIFAR-100, scores it and writes a report.

python -m experiments.cifar --workdir=runs/quick [--preset=NAME] [--source=PATH]
"""

from experiments.command import run
from experiments.training_command import TrainingCommand
from fbjax.classification.datasets.cifar import load_cifar100
from fbjax.classification.settings import ClassifierSettings
from fbjax.classification.trainer import Classification, train_classifier
from fbjax.training.run_folder import check_folder
from fbjax.training.sharding import on_primary


def build_command() -> TrainingCommand:
    """The command's flags."""
    command = TrainingCommand(__doc__, ("cifar_",), "cifar_quick", defining_flag="widths")
    command.data_flags("The binary or Python release, packed or not. Without it, it downloads.")
    command.flags_for(ClassifierSettings)
    return command


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = build_command()
    command.parse(arguments)
    command.join_hosts()
    command.keep_released_presets(arguments)
    settings = command.settings(ClassifierSettings)
    on_primary(check_folder, command.workdir, Classification.name, settings)  # Before a download.
    data = load_cifar100(command.values.source, data_dir=command.values.data_dir)
    train_classifier(settings, data, command.workdir)
    command.show_results()


if __name__ == "__main__":
    run(main)
