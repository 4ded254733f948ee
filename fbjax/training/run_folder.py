"""A run's folder: one owner at a time, and one set of settings once it has a checkpoint."""

import contextlib
import dataclasses
import json
import logging
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fbjax.report.saved_run import SavedRun
from fbjax.storage.bundles import DamagedError, read_json, write_json
from fbjax.storage.files import SCRATCH, writing
from fbjax.storage.locks import RUN_LOCK, locked
from fbjax.storage.models import Model, put_back
from fbjax.system.errors import SettingsError, StorageError, some_of
from fbjax.system.settings import flatten, from_flat
from fbjax.training import sharding
from fbjax.training.checkpoints import saved_checkpoints
from fbjax.training.probes import changed_probes
from fbjax.training.run_settings import RunSettings
from fbjax.training.task import DataRecord, Task

_log = logging.getLogger(__name__)
_SETTINGS = "settings.json"
_REMEDY = "Choose another --workdir"
INNER = "inner"  # Holds the runs that this one is built from, which come before its settings.
_PATHS = ("init_from", "order_by")  # A model that is read may move. Its fingerprint is checked.
_FREE = ("preset", "checkpoint_every", "time_limit", *_PATHS)  # These may change between starts.


def _entries(folder: Path) -> set[str]:
    """The names in a folder that may not exist, less the hidden ones."""
    with writing(folder):
        names = {path.name for path in folder.iterdir()} if folder.exists() else set()
    return {name for name in names if not name.startswith(".")}


def read_record(folder: Path, task: str) -> dict[str, Any] | None:
    """The settings.json of a run of this task. Any other content of the folder is refused.

    It is None while there is nothing to lose, as after running out of memory at the first step.
    """
    if _SETTINGS not in (entries := _entries(folder) - {INNER}):
        if entries:
            raise StorageError(f"{folder} is not empty, and is not an fbjax run. {_REMEDY}.")
        return None
    saved, bare = read_json(folder / _SETTINGS), entries <= {_SETTINGS, "events", "checkpoints"}
    if bare and not saved_checkpoints(folder / "checkpoints"):
        return None
    if saved["task"] != task:
        raise StorageError(f"{folder} holds a {saved['task']} run, not a {task} one. {_REMEDY}.")
    return saved


def _described(settings: RunSettings, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The settings as settings.json holds them."""
    return json.loads(json.dumps({**dataclasses.asdict(settings), **overrides}))


def _with_choices_of_run(folder: Path, settings: RunSettings) -> Any:
    """A setting that is None, and so left to fbjax, keeps the value of a run that has begun."""
    own = flatten(settings)
    saved = sharding.ask_primary(read_record, folder, settings.TASK)
    if not saved or None not in own.values():
        return settings
    kept = {k: x for k, x in flatten(saved["settings"]).items() if own.get(k, 0) is None}
    return from_flat(type(settings), own | kept)


def check_settings(
    folder: Path, settings: RunSettings, overrides: Mapping[str, Any] = DataRecord().settings
) -> dict[str, Any] | None:
    """`read_record`, which also refuses a run with other settings."""
    if not (saved := read_record(folder, settings.TASK)):
        return None
    defaults = flatten(_described(type(settings)(), {}))  # For settings newer than the run.
    old, new = (defaults | flatten(x) for x in (saved["settings"], _described(settings, overrides)))
    free = {*_FREE, *settings.ignored()}
    changed = [name for name in new | old if name not in free and old.get(name) != new.get(name)]
    if changed:
        listed = "; ".join(
            f"{name} is {old.get(name)}, not {new.get(name)}" for name in changed[:3]
        )
        raise StorageError(
            f"{folder} holds a run with other settings ({listed}). {_REMEDY}, or repeat that "
            "run's settings to resume it."
        )
    return saved


def _other_data(folder: Path, task: Task, change: str) -> StorageError:
    message = f"{folder} holds a run on other data: {change}. {_REMEDY}."
    if task.record.fine_tunes:
        start = f"--init_from={shlex.quote(str(folder))}"
        message += f" To start there from this run's weights, add {start}"
    return StorageError(message)


def _record_of_same_run(folder: Path, task: Task) -> dict[str, Any] | None:
    """Refuses a folder that holds anything but this run."""
    record = task.record
    saved = check_settings(folder, task.settings, record.settings)
    if not saved:
        return None
    if saved["data"] not in (record.fingerprint, record.former_fingerprint):
        change = _what_changed(saved["facts"], record.facts, saved["data"], record.fingerprint)
        raise _other_data(folder, task, change)
    if record.rounds_splits and not saved["facts"] and "results.json" not in _entries(folder):
        raise _other_data(folder, task, "the fbjax that began it may have held out other images")
    changed = changed_probes(saved["probes"], record.probes)
    if changed:
        raise StorageError(f"{folder} holds a run with another {' and '.join(changed)}. {_REMEDY}.")
    return saved


def _what_changed(old: Mapping[str, Any], new: Mapping[str, Any], saved: str, data: str) -> str:
    changes = []
    for name in (name for name in {**old, **new} if name in old and old[name] != new.get(name)):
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
        return "the examples are the same, but the groups or the model to start from are not"
    return "some examples, their labels or their series have changed"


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
    settings = (item for item in flatten(described).items() if item[0] not in _PATHS)
    own = ascii([data, *settings])
    if sharding.on_any_host(own != sharding.value_of_primary(own)):
        raise SettingsError("The hosts differ in their settings or data. Give each the same.")


@contextlib.contextmanager
def own_folder(folder: Path, task: Task) -> Iterator[None]:
    """Claims `folder` for this run."""
    task.settings = _with_choices_of_run(folder, task.settings)
    described = _described(task.settings, task.record.settings)
    _require_alike(described, task.record.fingerprint)
    _require_newest_on_primary(folder)
    with contextlib.ExitStack() as held:

        def claim() -> None:
            _record_of_same_run(folder, task)  # Before the lock, which is a file in the folder.
            busy = f"Another run is writing to {folder}. Stop it, or choose another --workdir."
            held.enter_context(locked(folder / RUN_LOCK, busy))
            put_back(folder / "model")
            for abandoned in folder.glob(SCRATCH):
                shutil.rmtree(abandoned, ignore_errors=True)
            saved = _record_of_same_run(folder, task)  # Another may have claimed it meanwhile.
            if not saved or saved["settings"].get("time_limit") != described.get("time_limit"):
                record = {"task": task.settings.TASK, "settings": described}
                record |= {"data": task.record.fingerprint, "facts": dict(task.record.facts)}
                record |= {"probes": dict(task.record.probes)}
                write_json(folder / _SETTINGS, record)

        sharding.on_primary(claim)
        yield


def is_finished(folder: Path, task: Task) -> bool:
    """Whether the run has ended. If a file of its end is lost, a checkpoint can make it again."""
    if not _entries(folder) & {"results.json", "model"}:
        return False
    resumable = saved_checkpoints(folder / "checkpoints")
    try:
        results = read_json(folder / "results.json")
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
    return not (resumable and task.goes_on(results))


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
            aside = tempfile.mkdtemp(prefix="replaced.", dir=folder)
            (folder / "model").rename(Path(aside, "model"))
    model.save(folder / "model")
