"""Writes that happen whole or not at all."""

import contextlib
import errno
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fbjax.system.errors import FbjaxError, StorageError

SCRATCH = ".fbjax-*.partial"  # Matches what `replacing` leaves behind if its process is killed.
_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)


def _disk_fault(error: BaseException) -> str | None:
    """Libraries in C++ bury the system's words in long messages of their own."""
    faults = (*map(os.strerror, _DISK_ERRNOS), "Not enough disk space")  # The last is TFDS's.
    return next((fault for fault in faults if fault in str(error)), None)


def cause_of(error: Exception) -> str:
    """The part of another library's message that a user can act on."""
    first_line = str(error).partition("\n")[0].partition(" [")[0]
    return _disk_fault(error) or getattr(error, "strerror", None) or first_line[-200:].rstrip(".:")


@contextlib.contextmanager
def without_absl_logs() -> Iterator[None]:
    """Orbax logs the traceback of each error that it then raises, and TFDS warns of nothing."""
    (log := logging.getLogger("absl")).addFilter(drop := lambda _: False)
    try:
        yield
    finally:
        log.removeFilter(drop)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reports a failure to write `path`, such as a full disk, as a `StorageError`."""
    try:
        yield
    except FbjaxError:
        raise
    except Exception as error:  # Orbax raises ValueError for these, and ArrayRecord RuntimeError.
        if not (isinstance(error, OSError | ValueError) or _disk_fault(error)):
            raise
        raise StorageError(
            f"Cannot write {path}: {cause_of(error)}. Check that the folder is writable and the "
            "disk is not full, then try again."
        ) from error


def being_replaced(folder: Path) -> Path:
    """Where a folder lies for the moment in which `replacing` puts another in its place."""
    folder = folder.resolve()
    return folder.with_name(f".{folder.name}.fbjax.partial")


def _replace_folder(new: Path, folder: Path) -> None:
    old = being_replaced(folder)
    try:
        if folder.exists():  # A rename cannot overwrite a folder.
            shutil.rmtree(old, ignore_errors=True)
            folder.rename(old)
        new.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
    with contextlib.suppress(OSError):  # To the scratch folder, so it is never half deleted here.
        old.rename(new.with_name("old"))


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path. The file or folder written there then takes the place of `path`."""
    with writing(path := path.resolve()):
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(".partial", ".fbjax-", path.parent, True)
        with scratch:
            yield (new := Path(scratch.name, "new"))
            (_replace_folder if new.is_dir() else Path.replace)(new, path)


def write_synced(path: Path, content: bytes) -> None:
    """Writes a file that will survive a power cut."""
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    """Replaces `path` in one step."""
    with replacing(path) as new:
        write_synced(new, text.encode(errors="replace"))
