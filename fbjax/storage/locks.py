"""One writer at a time. The system frees a lock when its process ends, however it ends."""

import contextlib
import contextvars
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from fbjax.storage.files import writing
from fbjax.system.errors import StorageError

_log = logging.getLogger(__name__)
RUN_LOCK = ".lock"  # In a run's folder.
_held = contextvars.ContextVar[tuple[Path, ...]]("held", default=())


def _acquire(file: Path, timeout: float) -> filelock.BaseFileLock:
    """Each holder removes the file, so a lock counts only if its file is still in place."""
    descriptors: list[int] = []
    while True:
        (lock := filelock.FileLock(file, on_acquired=descriptors.append)).acquire(timeout)
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptors[-1]), file.stat()):
                return lock
        lock.release()


@contextlib.contextmanager
def locked(file: Path, busy: str, wait: bool = False) -> Iterator[None]:
    """Holds a lock. If another process has it, `busy` is an error, or with `wait` a warning."""
    if (file := file.parent.resolve() / file.name) in _held.get() and wait:  # Or it waits for ever.
        yield
        return
    with writing(file.parent):
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = _acquire(file, timeout=5 if wait else 0)
        except filelock.Timeout:
            if not wait:
                raise StorageError(busy) from None
            _log.warning("%s", busy)
            lock = _acquire(file, timeout=-1)
    before = _held.set((*_held.get(), file))
    try:
        yield
    finally:
        _held.reset(before)
        with contextlib.suppress(OSError):
            file.unlink()
        lock.release()


def lock_of_model(folder: Path) -> Path:
    """In a run's folder, this is the lock that training holds."""
    folder = folder.resolve()
    in_run = folder.name == "model" and (folder.parent / "settings.json").exists()
    return folder.parent / (RUN_LOCK if in_run else f".{folder.name}.fbjax.lock")
