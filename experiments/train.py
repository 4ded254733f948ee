"""`fbjax train`."""

from fbjax.cli.process import run
from fbjax.cli.train import main

if __name__ == "__main__":
    run(main)
