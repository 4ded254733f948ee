"""The commands: each turns flags into settings and calls the library."""

import os
import signal
import sys


def quit_at_once(number: int, frame: object) -> None:
    """Handles Ctrl-C while a command imports, when it has nothing to save. `run` removes it."""
    os._exit(128 + number)


def quit_on_ctrl_c() -> None:
    """Installs `quit_at_once`, unless Ctrl-C is ignored or handled already."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, quit_at_once)


# Only under `python -m experiments.NAME`. A program that imports a command keeps its own handler.
if sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)].startswith(f"{__name__}."):
    quit_on_ctrl_c()
