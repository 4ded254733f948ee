"""`python -m fbjax` is the `fbjax` command."""

from fbjax.cli.main import main

if __name__ == "__main__":
    main()
