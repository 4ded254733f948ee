"""Text files as editors and spreadsheets save them."""

import json
from pathlib import Path

from fbjax.system.errors import DataError
from fbjax.system.paths import local_path


def read_text(path: str | Path, megabytes: int) -> str:
    """Reads UTF-8, UTF-16 or Windows-1252, and refuses a file over the limit."""
    try:
        with local_path(path).open("rb") as file:
            content = file.read(megabytes * 10**6 + 1)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > megabytes * 10**6:
        raise DataError(f"{path} is over the limit of {megabytes} MB. Is it the right file?")
    try:
        return content.decode(
            json.detect_encoding(content)
        )  # Any of Unicode's, by its first bytes.
    except UnicodeDecodeError:
        return content.decode("windows-1252", "replace")
