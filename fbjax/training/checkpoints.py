"""Saving a run's state, and going back to the newest copy that is whole."""

import dataclasses
import logging
import shutil
from pathlib import Path
from typing import Any

from fbjax.storage.arrays import flatten_by_name, unflatten_like
from fbjax.storage.bundles import Bundle, DamagedError, read_bundle, write_bundle
from fbjax.storage.files import writing
from fbjax.system.errors import StorageError

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Progress:
    """What a run remembers beside its arrays, as JSON.

    Attributes:
      seconds: Time in training steps and validation, without `compile_seconds`.
      notes: The task's own.
      window: The metrics of each step since the last evaluation.
      history: One row for each evaluation.
    """

    step: int = 0
    seconds: float = 0.0
    compile_seconds: float = 0.0
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)
    window: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)


def saved_checkpoints(folder: Path) -> list[Path]:
    """Newest first."""
    found = [path for path in folder.glob("*") if path.name.isdecimal()]
    return sorted(found, key=lambda path: -int(path.name))


def save_checkpoint(folder: Path, state: Any, progress: Progress) -> None:
    """Adds a checkpoint, and keeps the one before it in case this one is damaged later.

    Orbax's `CheckpointManager` has another layout than released runs, and keeps the newest
    checkpoints whether or not they match their checksums.
    """
    bundle = Bundle(vars(progress), flatten_by_name(state))
    write_bundle(folder / str(progress.step), bundle)
    earlier = [path for path in saved_checkpoints(folder) if int(path.name) < progress.step]
    for path in [*earlier[1:], *folder.glob("*.partial"), *folder.glob("*.damaged")]:
        shutil.rmtree(path, ignore_errors=True)


def read_newest(folder: Path) -> tuple[Path, Bundle] | None:
    """The newest whole checkpoint, or None if there is no checkpoint yet."""
    for path in (saved := saved_checkpoints(folder)):
        try:
            return path, read_bundle(path)
        except DamagedError as error:
            _log.warning("Warning: %s Trying the checkpoint before it.", error)
    if saved:
        raise StorageError(
            f"No checkpoint in {folder} can be read. If the disk is sound, they are damaged: "
            "delete that folder to start again."
        )
    return None


def restore_checkpoint(folder: Path, initial_state: Any) -> tuple[Any, Progress]:
    """`read_newest` as a state, or else the start of the run."""
    if not (found := read_newest(folder)):
        return initial_state, Progress()
    path, (progress, arrays, _) = found
    state, saved = unflatten_like(initial_state, arrays, path), saved_checkpoints(folder)
    for damaged in saved[: saved.index(path)]:  # Or a later save would keep it, and not this one.
        with writing(folder):
            damaged.rename(damaged.with_suffix(".damaged"))
    return state, Progress(**progress)
