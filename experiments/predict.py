"""`fbjax predict`."""

from fbjax.cli.predict import main
from fbjax.cli.process import run

if __name__ == "__main__":
    run(main)
