"""The papers' experiments. Each binary turns flags into settings, and calls the library."""

import sys

from fbjax.cli.process import quit_on_ctrl_c

# Only under `python -m experiments.NAME`. A program that imports a command keeps its own handler.
if sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)].startswith(f"{__name__}."):
    quit_on_ctrl_c()
