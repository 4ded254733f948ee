"""Text files as editors and spreadsheets save them."""

from pathlib import Path

from fbjax.errors import DataError
from fbjax.paths import local_path


def read_text(path: str | Path, megabytes: int) -> str:
    """Reads UTF-8, UTF-16 or Windows-1252, and refuses a file over the limit."""
    from bs4 import UnicodeDammit  # Most commands read no such file, and need not wait for it.

    try:
        with local_path(path).open("rb") as file:
            content = file.read(megabytes * 10**6 + 1)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > megabytes * 10**6:
        raise DataError(f"{path} is over the limit of {megabytes} MB. Is it the right file?")
    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
