"""A run's folder: one owner at a time, and one set of settings once it has a checkpoint."""

import contextlib
import dataclasses
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from fbjax.errors import SettingsError, StorageError
from fbjax.inference.loading import load
from fbjax.inference.sorter import Sorter
from fbjax.report.saved_run import SavedRun
from fbjax.settings import flatten, from_dict
from fbjax.storage import DamagedError, checksum, read_json, write_json, writing
from fbjax.training import sharding
from fbjax.training.checkpoints import saved_checkpoints
from fbjax.training.run_settings import RunSettings

_log = logging.getLogger(__name__)
_LOCK, _SETTINGS = ".lock", "settings.json"
# These may change between starts. A model that is read may move, and its fingerprint is checked.
_FREE = ("checkpoint_every", "init_from", "order_by")


def _entries(folder: Path) -> set[str]:
    """The names in a folder that may not exist, less the hidden ones and unfinished settings."""
    with writing(folder):
        names = {path.name for path in folder.iterdir()} if folder.exists() else set()
    return {name for name in names if not name.startswith(".")} - {_SETTINGS + ".partial"}


def _has_not_begun(folder: Path) -> bool:
    """Whether there is nothing to lose, as after running out of memory at the first step."""
    bare = _entries(folder) <= {_SETTINGS, "events", "checkpoints"}
    return bare and not saved_checkpoints(folder / "checkpoints")


def check_folder(folder: Path, task: str, settings: RunSettings, data: str | None = None) -> None:
    """Refuses a folder that holds anything but this run. `data` is compared unless it is None."""
    remedy, entries = "Choose another --workdir", _entries(folder)
    if _SETTINGS not in entries:
        if entries:
            raise StorageError(f"{folder} is not empty, and is not an fbjax run. {remedy}.")
        return
    saved = read_json(folder / _SETTINGS)
    if _has_not_begun(folder):
        return
    if saved["task"] != task:
        raise StorageError(f"{folder} holds a {saved['task']} run, not a {task} one. {remedy}.")
    old, new = flatten(from_dict(type(settings), saved["settings"])), flatten(settings)
    changed = [name for name in new if name not in _FREE and old[name] != new[name]]
    if changed:
        listed = "; ".join(f"{name} is {old[name]}, not {new[name]}" for name in changed[:3])
        raise StorageError(
            f"{folder} holds a run with other settings ({listed}). {remedy}, or repeat that "
            "run's settings to resume it."
        )
    if data is not None and saved["data"] != data:
        raise StorageError(f"{folder} holds a run on other data, or from another model. {remedy}.")


def _require_alike(settings: RunSettings, data: str) -> None:
    own = ascii([data, *(item for item in flatten(settings).items() if item[0] not in _FREE[1:])])
    if sharding.on_any_host(own != sharding.value_of_primary(own)):
        raise SettingsError("The hosts differ in their settings or data. Give each the same.")


@contextlib.contextmanager
def own_folder(folder: Path, task: str, settings: RunSettings, data: str = "") -> Iterator[None]:
    """Claims `folder` for this run. The system frees the lock when its process ends, however."""
    _require_alike(settings, data)
    with contextlib.ExitStack() as held:

        def claim() -> None:
            check_folder(folder, task, settings, data)
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
                try:
                    held.enter_context(filelock.FileLock(folder / _LOCK, blocking=False))
                except filelock.Timeout:
                    raise StorageError(
                        f"Another run is writing to {folder}. Stop it, or choose another --workdir."
                    ) from None
            check_folder(folder, task, settings, data)  # Another run may have claimed it meanwhile.
            if _has_not_begun(folder):
                described = {"task": task, "settings": dataclasses.asdict(settings), "data": data}
                write_json(folder / _SETTINGS, described)

        sharding.on_primary(claim)
        yield


def is_finished(folder: Path) -> bool:
    """Whether the run has ended. If a file of its end is lost, a checkpoint can make it again."""
    if not _entries(folder) & {"results.json", "model"}:
        return False
    resumable = saved_checkpoints(folder / "checkpoints")
    try:
        read_json(folder / "results.json")
        SavedRun.read(folder)
        if resumable:  # Otherwise the model may have been moved out, and the rest tidied away.
            _open_model(folder)
    except DamagedError as error:
        if not resumable:
            raise StorageError(
                f"{error} The run has no checkpoint left to make it from. To train again, "
                "choose another --workdir."
            ) from error
        _log.warning("Warning: %s Finishing the run from its checkpoint.", error)
        return False
    return True


def _open_model(folder: Path) -> Any:
    read_json(folder / "model" / "manifest.json")  # To `load`, its absence is a wrong path.
    return load(folder / "model")


def _weights(model: Any) -> str:
    return checksum(model.modules if isinstance(model, Sorter) else model.variables)


def save_model(folder: Path, model: Any) -> None:
    """Saves the run's model. One with the same weights stays, as it may have been recalibrated."""
    if "model" in _entries(folder):
        with contextlib.suppress(DamagedError):
            if _weights(_open_model(folder)) == _weights(model):
                return
        with writing(folder):
            (folder / "model").rename(
                Path(tempfile.mkdtemp(prefix="replaced.", dir=folder), "model")
            )
    model.save(folder / "model")
