"""Shows finished runs side by side, in one HTML page that needs no other file.

Usage: fbjax report [--out=FILE.html] RUN_FOLDER...

Example: fbjax report --out=both.html runs/mine runs/tuned
"""

import fbjax
from fbjax.cli.command import Command


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = Command(__doc__)
    command.flag("out", str, "report.html", "The page to write.")
    folders = command.parse(arguments)
    fbjax.write_report(command.values.out, folders)
    print(f"Report: {command.values.out}")
