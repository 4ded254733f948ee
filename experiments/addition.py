"""Trains a modular network to add whole numbers, tests it on fresh sums and writes a report.

python -m experiments.addition --workdir=runs/add [--preset=NAME]
"""

from experiments.command import run
from experiments.training_command import TrainingCommand
from fbjax.modular.addition.trainer import AdderSettings, train_adder


def build_command() -> TrainingCommand:
    """The command's flags."""
    command = TrainingCommand(__doc__, ("add_",), "add_reuse", defining_flag="regime")
    command.flags_for(AdderSettings)
    command.hide("window", "from_reward", "rollouts", "discount", "entropy")
    return command


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = build_command()
    command.parse(arguments)
    settings = command.settings(AdderSettings)
    command.join_hosts()
    train_adder(settings, command.workdir)
    command.show_results()


if __name__ == "__main__":
    run(main)
