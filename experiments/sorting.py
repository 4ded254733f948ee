"""Trains a modular network to sort digits, tests it on fresh lists and writes a report.

python -m experiments.sorting --workdir=runs/sort [--preset=NAME] [--length=N]
"""

from experiments.command import run
from experiments.training_command import TrainingCommand
from fbjax.modular.sorting.settings import SorterSettings
from fbjax.modular.sorting.trainer import train_sorter


def build_command() -> TrainingCommand:
    """The command's flags."""
    command = TrainingCommand(__doc__, ("sort_",), "sort_modular", defining_flag="regime")
    command.flags_for(SorterSettings)
    return command


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = build_command()
    command.parse(arguments)
    settings = command.settings(SorterSettings)
    command.join_hosts()
    train_sorter(settings, command.workdir)
    command.show_results()


if __name__ == "__main__":
    run(main)
