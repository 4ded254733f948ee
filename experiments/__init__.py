"""The commands: each turns flags into settings and calls the library."""

import os
import signal
import sys


def quit_at_once(number: int, frame: object) -> None:
    """Handles Ctrl-C while a command imports, when it has nothing to save. `run` removes it."""
    os._exit(128 + number)


# Only under `python -m experiments.NAME`. A program that imports a command keeps its own handler.
_is_command = sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)].startswith(f"{__name__}.")
if _is_command and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, quit_at_once)
