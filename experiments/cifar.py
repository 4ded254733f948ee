"""Trains a feedback network or a baseline on CIFAR-100, scores it and writes a report.

python -m experiments.cifar --workdir=runs/quick [--preset=NAME] [--source=PATH]
"""

import fbjax
from fbjax.cli.process import run
from fbjax.cli.training import TrainingCommand


def build_command() -> TrainingCommand:
    """The command's flags."""
    source = "The binary or Python release, packed or not. Without it, it downloads."
    return TrainingCommand(__doc__, fbjax.ClassifierSettings, "cifar_quick", ("cifar_",), source)


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = build_command()
    command.parse(arguments)
    settings = command.start()
    data = fbjax.load_cifar100(command.values.source, data_dir=command.values.data_dir)
    fbjax.train_classifier(settings, data, command.workdir)
    command.show_results()


if __name__ == "__main__":
    run(main)
