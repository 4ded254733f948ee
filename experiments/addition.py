"""Trains a modular network to add whole numbers, tests it on fresh sums and writes a report.

python -m experiments.addition --workdir=runs/add [--preset=NAME]
"""

import fbjax
from fbjax.cli.process import run
from fbjax.cli.training import TrainingCommand


def build_command() -> TrainingCommand:
    """The command's flags."""
    command = TrainingCommand(__doc__, fbjax.AdderSettings, "add_reuse", ("add_",))
    command.hide("window", "from_reward", "rollouts", "discount", "entropy")
    return command


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = build_command()
    command.parse(arguments)
    fbjax.train_adder(command.start(), command.workdir)
    command.show_results()


if __name__ == "__main__":
    run(main)
