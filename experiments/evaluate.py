"""`fbjax evaluate`."""

from fbjax.cli.evaluate import main
from fbjax.cli.process import run

if __name__ == "__main__":
    run(main)
