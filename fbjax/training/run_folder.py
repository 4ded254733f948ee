"""A run's folder: one owner at a time, and one set of settings once it has a checkpoint."""

import contextlib
import dataclasses
import json
import logging
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from fbjax.errors import SettingsError, StorageError, some_of
from fbjax.paths import local_path
from fbjax.report.saved_run import SavedRun
from fbjax.saved_models import Model
from fbjax.settings import flatten
from fbjax.storage import DamagedError, format_version, read_json, write_json, writing
from fbjax.training import sharding
from fbjax.training.checkpoints import saved_checkpoints
from fbjax.training.run_settings import RunSettings
from fbjax.training.task import Task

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


def _described(settings: RunSettings, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The settings as settings.json holds them."""
    return json.loads(json.dumps({**dataclasses.asdict(settings), **overrides}))


def check_folder(
    folder: Path,
    task: str,
    settings: RunSettings,
    data: str | None = None,
    overrides: Mapping[str, Any] = Task.settings_overrides,
    facts: Mapping[str, Any] = Task.facts,
) -> None:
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
    defaults = flatten(_described(type(settings)(), {}))  # For settings newer than the run.
    old, new = (defaults | flatten(x) for x in (saved["settings"], _described(settings, overrides)))
    free = {*_FREE, *settings.ignored()}
    changed = [name for name in new | old if name not in free and old.get(name) != new.get(name)]
    if changed:
        listed = "; ".join(
            f"{name} is {old.get(name)}, not {new.get(name)}" for name in changed[:3]
        )
        raise StorageError(
            f"{folder} holds a run with other settings ({listed}). {remedy}, or repeat that "
            "run's settings to resume it."
        )
    if data is not None and saved["data"] != data:
        change = _what_changed(saved.get("facts", {}), facts, saved["data"], data)
        raise StorageError(f"{folder} holds a run on other data: {change}. {remedy}.")


def _what_changed(old: Mapping[str, Any], new: Mapping[str, Any], saved: str, data: str) -> str:
    changes = []
    for name in (name for name in {**old, **new} if old and old.get(name) != new.get(name)):
        before, now = old.get(name, 0), new.get(name, 0)
        if not isinstance(now, list):
            changes.append(f"the {name} was {before}, and is {now}")
            continue
        lost, gained = (sorted(set(x) - set(y)) for x, y in ((before, now), (now, before)))
        verbs = [f"{x} {some_of(y, 3)}" for x, y in (("lost", lost), ("gained", gained)) if y]
        changes.append(f"the {name} {' and '.join(verbs) or 'are in another order'}")
    if changes:
        return "; ".join(changes[:3])
    if saved.partition("+")[0] == data.partition("+")[0]:
        return "the images are the same, but the groups or the model to start from are not"
    return "some images or their labels have changed"


def is_format_1(workdir: str | Path) -> bool:
    """Whether the first release began the run in this folder. Every host must ask."""

    def check(folder: Path) -> bool:
        if _SETTINGS not in _entries(folder) or _has_not_begun(folder):
            return False
        return format_version(folder / _SETTINGS) == 1

    return sharding.value_of_primary(sharding.on_primary(check, local_path(workdir)))


def _require_newest_on_primary(folder: Path) -> None:
    """Without a shared disk, a run is on the host that was number 0, which may be another now."""
    step = -1
    with contextlib.suppress(OSError):  # No host but the first needs the folder.
        step = max((int(x.name) for x in saved_checkpoints(folder / "checkpoints")), default=-1)
        step = 2**31 - 1 if (folder / "results.json").exists() else step
    steps = sharding.of_every_host(step)
    if max(steps) > steps[0]:
        raise StorageError(
            f"The run in {folder} is further along on host {steps.index(max(steps))} than on host "
            "0, which alone reads it. Copy that folder to every host, or use a shared disk."
        )


def _require_alike(described: dict[str, Any], data: str) -> None:
    settings = (item for item in flatten(described).items() if item[0] not in _FREE[1:])
    own = ascii([data, *settings])
    if sharding.on_any_host(own != sharding.value_of_primary(own)):
        raise SettingsError("The hosts differ in their settings or data. Give each the same.")


@contextlib.contextmanager
def own_folder(folder: Path, task: Task) -> Iterator[None]:
    """Claims `folder` for this run. The system frees the lock when its process ends, however."""
    data, overrides = task.fingerprint, task.settings_overrides
    described = _described(task.settings, overrides)
    _require_alike(described, data)
    _require_newest_on_primary(folder)
    with contextlib.ExitStack() as held:

        def claim() -> None:
            check_folder(folder, task.name, task.settings, data, overrides, task.facts)
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
                try:
                    held.enter_context(filelock.FileLock(folder / _LOCK, blocking=False))
                except filelock.Timeout:
                    raise StorageError(
                        f"Another run is writing to {folder}. Stop it, or choose another --workdir."
                    ) from None
            # Another run may have claimed it meanwhile.
            check_folder(folder, task.name, task.settings, data, overrides, task.facts)
            if _has_not_begun(folder):
                record = {
                    "task": task.name,
                    "settings": described,
                    "data": data,
                    "facts": task.facts,
                }
                write_json(folder / _SETTINGS, record)

        sharding.on_primary(claim)
        yield


def is_finished(folder: Path, task: Task) -> bool:
    """Whether the run has ended. If a file of its end is lost, a checkpoint can make it again."""
    if not _entries(folder) & {"results.json", "model"}:
        return False
    resumable = saved_checkpoints(folder / "checkpoints")
    try:
        read_json(folder / "results.json")
        SavedRun.read(folder)
        if resumable:  # Otherwise the model may have been moved out, and the rest tidied away.
            _open_model(folder, task)
    except DamagedError as error:
        if not resumable:
            raise StorageError(
                f"{error} The run has no checkpoint left to make it from. To train again, "
                "choose another --workdir."
            ) from error
        _log.warning("Warning: %s Finishing the run from its checkpoint.", error)
        return False
    return True


def _open_model(folder: Path, task: Task) -> Model:
    read_json(folder / "model" / "manifest.json")  # To `load`, its absence is a wrong path.
    return task.load_model(folder / "model")


def save_model(folder: Path, task: Task, model: Model) -> None:
    """Saves the run's model. One with the same weights stays, as it may have been recalibrated."""
    if "model" in _entries(folder):
        with contextlib.suppress(DamagedError):
            if _open_model(folder, task).weights_checksum == model.weights_checksum:
                return
        with writing(folder):
            (folder / "model").rename(
                Path(tempfile.mkdtemp(prefix="replaced.", dir=folder), "model")
            )
    model.save(folder / "model")
