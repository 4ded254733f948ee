"""Changing the calibration of a saved classifier, so that nothing can be lost."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from fbjax import storage
from fbjax.classification.classifier import Classifier
from fbjax.classification.saved import pack_calibration, unpack_calibration
from fbjax.errors import StorageError, require
from fbjax.paths import local_path
from fbjax.saved_models import is_shipped, locate, read_model

_PREVIOUS = "previous_calibration"


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """In a run's folder, this is the lock that training holds."""
    in_run = folder.name == "model" and (folder.parent / "settings.json").exists()
    lock = filelock.FileLock(folder.with_name(".lock" if in_run else f".{folder.name}.lock"))
    with storage.writing(folder):
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise StorageError(f"Another command is writing {folder}. Let it end.") from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def updating(name: str, out: str = "", undo: bool = False) -> Iterator[tuple[Classifier, Path]]:
    """Yields a model to calibrate and where it will be saved, and then saves it.

    The calibration that it had is kept beside the new one. With `undo`, the two change places.

    Args:
      out: Save there, and leave the model as it is.
    """
    folder = locate(name)
    require(out or not is_shipped(folder), f"{name} is part of fbjax. Give --out, for your copy.")
    target = local_path(out) if out else Path(str(folder).removesuffix(storage.REPLACED))
    require(not is_shipped(target), f"{target} is part of fbjax. Choose another --out.")
    storage.require_replaceable(target)
    with _locked(target.resolve()):
        bundle, folder = read_model(name, Classifier)
        model = Classifier._restore(bundle, folder, None)
        if storage.is_bundle(target) and target.resolve() != folder.resolve():
            held = Classifier._restore(*read_model(target, Classifier), None)
            same = held.weights_checksum == model.weights_checksum
            require(same, f"{target} holds another model. Choose a new folder for --out.")
        previous = pack_calibration(model.calibration)
        require(_PREVIOUS in bundle.parts or not undo, f"{name} has no earlier calibration.")
        earlier = unpack_calibration(bundle.parts[_PREVIOUS]) if undo else None
        yield model, target
        if undo:
            model.calibration = earlier
        storage.write_model(target, model.to_bundle()._replace(parts={_PREVIOUS: previous}))
