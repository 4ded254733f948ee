"""One writer at a time. The system frees a lock when its process ends, however it ends."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

import filelock

from fbjax.errors import StorageError
from fbjax.storage.files import writing

_log = logging.getLogger(__name__)
RUN_LOCK = ".lock"  # In a run's folder.


@contextlib.contextmanager
def locked(file: Path, busy: str, wait: bool = False) -> Iterator[None]:
    """Holds a lock. If another process has it, `busy` is an error, or with `wait` a warning."""
    lock = filelock.FileLock(file)
    with writing(file.parent):
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=5 if wait else 0)
        except filelock.Timeout:
            if not wait:
                raise StorageError(busy) from None
            _log.warning("%s", busy)
            lock.acquire()
    try:
        yield
    finally:
        lock.release()
