"""`fbjax report`."""

from fbjax.cli.process import run
from fbjax.cli.report import main

if __name__ == "__main__":
    run(main)
