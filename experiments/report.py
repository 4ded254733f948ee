"""Compares finished runs in one self-contained page.

python -m experiments.report --out=FILE.html RUN_FOLDER...
"""

from experiments.command import Command, run
from fbjax.tasks import write_report


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = Command(__doc__)
    command.flag("out", str, "report.html", "The page to write.")
    folders = command.parse(arguments)
    write_report(command.values.out, folders)
    print(f"Report: {command.values.out}")


if __name__ == "__main__":
    run(main)
