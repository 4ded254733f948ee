"""Saving a run's state, and going back to the newest copy that is whole."""

import dataclasses
import logging
import shutil
from pathlib import Path
from typing import Any

from fbjax import storage
from fbjax.errors import StorageError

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
    bundle = storage.Bundle(vars(progress), storage.flatten_by_name(state))
    storage.write_bundle(folder / str(progress.step), bundle)
    earlier = [path for path in saved_checkpoints(folder) if int(path.name) < progress.step]
    for path in [*earlier[1:], *folder.glob("*.partial"), *folder.glob("*.damaged")]:
        shutil.rmtree(path, ignore_errors=True)


def restore_checkpoint(folder: Path, initial_state: Any) -> tuple[Any, Progress]:
    """The newest whole checkpoint, or the start of the run if there is no checkpoint yet."""
    saved = saved_checkpoints(folder)
    for index, path in enumerate(saved):
        try:
            progress, arrays, _ = storage.read_bundle(path)
        except storage.DamagedError as error:
            _log.warning("Warning: %s Trying the checkpoint before it.", error)
            continue
        state = storage.unflatten_like(initial_state, arrays, path)
        for damaged in saved[:index]:  # Or a later save would keep one of them, and not this.
            with storage.writing(folder):
                damaged.rename(damaged.with_suffix(".damaged"))
        return state, Progress(**progress)
    if saved:
        raise StorageError(
            f"No checkpoint in {folder} can be read. If the disk is sound, they are damaged: "
            "delete that folder to start again."
        )
    return initial_state, Progress()
