"""Starts the `fbjax` command, which is `experiments.cli`."""

import importlib
import importlib.machinery
import importlib.util
import sys
from pathlib import Path


def main() -> None:
    """Loads the `experiments` that came with fbjax, even if a user's own is first on the path."""
    spec = importlib.machinery.PathFinder.find_spec("experiments", [str(Path(__file__).parents[1])])
    if not (spec and spec.loader):
        sys.exit("Error: fbjax's package `experiments` is missing. Install fbjax again.")
    sys.modules["experiments"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    package.quit_on_ctrl_c()
    importlib.import_module("experiments.cli").main(sys.argv[1:])


if __name__ == "__main__":
    main()
