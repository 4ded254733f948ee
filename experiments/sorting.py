"""Trains a modular network to sort, tests it on fresh lists and writes a report.

python -m experiments.sorting --workdir=runs/sort [--preset=NAME] [--length=N]
"""

import fbjax
from fbjax.cli.process import run
from fbjax.cli.training import TrainingCommand


def build_command() -> TrainingCommand:
    """The command's flags."""
    return TrainingCommand(__doc__, fbjax.SorterSettings, "sort_modular", ("sort_",))


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = build_command()
    command.parse(arguments)
    fbjax.train_sorter(command.start(), command.workdir)
    command.show_results()


if __name__ == "__main__":
    run(main)
