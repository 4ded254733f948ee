"""Adding a file to a user's folder: whole or not at all, and never in the place of another."""

import contextlib
import errno
import fcntl
import os
import shutil
import tempfile
from pathlib import Path
from typing import BinaryIO

from fbjax.storage.files import SCRATCH


def _give_name(scratch: str, target: Path) -> None:
    try:
        os.link(scratch, target)  # Unlike a rename, it cannot overwrite.
    except OSError:  # A memory card has no links.
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target)) from None
        os.rename(scratch, target)


def add_copy(target: Path, content: BinaryIO, mode: int) -> None:
    """Raises `FileExistsError` if the name is taken. A kill leaves at most a hidden file."""
    prefix, suffix = SCRATCH.split("*")
    descriptor, scratch = tempfile.mkstemp(suffix, prefix, target.parent)
    with open(descriptor, "wb") as file:
        try:
            with contextlib.suppress(OSError):  # Some drives have no locks, or no modes.
                fcntl.flock(file, fcntl.LOCK_EX)
            shutil.copyfileobj(content, file)
            file.flush()
            with contextlib.suppress(OSError):
                os.fchmod(descriptor, mode & 0o777)
            _give_name(scratch, target)
        finally:
            Path(scratch).unlink(missing_ok=True)


def remove_abandoned(folder: Path) -> None:
    """Deletes what a killed `add_copy` left there. One that is under way holds its lock."""
    for path in folder.glob(SCRATCH):
        with contextlib.suppress(OSError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink()
