"""A run's folder: one owner at a time, and one set of settings for good."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from fbjax.errors import StorageError
from fbjax.settings import flatten, from_dict
from fbjax.storage import read_json, write_json, writing
from fbjax.training.run_settings import RunSettings
from fbjax.training.sharding import is_primary

_LOCK, _SETTINGS = ".lock", "settings.json"


def check_folder(folder: Path, task: str, settings: RunSettings, data: str | None = None) -> None:
    """Refuses a folder that holds anything but this run. `data` is compared unless it is None."""
    remedy = "Choose another --workdir"
    if not (folder / _SETTINGS).exists():
        ours = (_LOCK, _SETTINGS + ".partial")
        if folder.is_file() or any(
            path.name not in ours and not path.name.startswith(".") for path in folder.glob("*")
        ):
            raise StorageError(f"{folder} is not empty, and is not an fbjax run. {remedy}.")
        return
    saved = read_json(folder / _SETTINGS)
    if saved["task"] != task:
        raise StorageError(f"{folder} holds a {saved['task']} run, not a {task} one. {remedy}.")
    old, new = flatten(from_dict(type(settings), saved["settings"])), flatten(settings)
    changed = [name for name in new if name != "checkpoint_every" and old[name] != new[name]]
    if changed:
        listed = "; ".join(f"{name} is {old[name]}, not {new[name]}" for name in changed[:3])
        raise StorageError(
            f"{folder} holds a run with other settings ({listed}). {remedy}, or repeat that "
            "run's settings to resume it."
        )
    if data is not None and saved["data"] != data:
        raise StorageError(f"{folder} holds a run on other data. {remedy}.")


@contextlib.contextmanager
def own_folder(folder: Path, task: str, settings: RunSettings, data: str = "") -> Iterator[None]:
    """Claims `folder` for this run. The system frees the lock when its process ends, however."""
    if not is_primary():
        yield
        return
    check_folder(folder, task, settings, data)
    lock = filelock.FileLock(folder / _LOCK, blocking=False)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise StorageError(
                f"Another run is writing to {folder}. Stop it, or choose another --workdir."
            ) from None
    try:
        check_folder(folder, task, settings, data)  # Another run may have claimed it meanwhile.
        if not (folder / _SETTINGS).exists():
            described: dict[str, Any] = {"settings": dataclasses.asdict(settings), "data": data}
            write_json(folder / _SETTINGS, {"task": task, **described})
        yield
    finally:
        lock.release()
