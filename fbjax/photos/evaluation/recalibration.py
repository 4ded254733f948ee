"""Changing the calibration of a saved classifier, so that nothing can be lost."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from fbjax.inference.saved_calibration import pack_calibration, unpack_calibration
from fbjax.photos.classifier import Classifier
from fbjax.storage.bundles import is_bundle, require_replaceable, write_model
from fbjax.storage.locks import lock_of_model, locked
from fbjax.storage.models import is_shipped, load_as, locate, put_back, read_model
from fbjax.system.errors import require
from fbjax.system.paths import local_path

_PREVIOUS = "previous_calibration"


@contextlib.contextmanager
def updating(name: str, out: str = "", undo: bool = False) -> Iterator[tuple[Classifier, Path]]:
    """Yields a model to calibrate and where it will be saved, and then saves it.

    The calibration that it had is kept beside the new one. With `undo`, the two change places.

    Args:
      out: Save there, and leave the model as it is.
    """
    folder = locate(name)
    require(out or not is_shipped(folder), f"{name} is part of fbjax. Give --out, for your copy.")
    target = local_path(out) if out else folder
    require(not is_shipped(target), f"{target} is part of fbjax. Choose another --out.")
    with locked(lock_of_model(target), f"Another command is writing {target}. Let it end."):
        put_back(target)
        require_replaceable(target)
        bundle, folder = read_model(name, Classifier)
        model = Classifier._restore(bundle, folder, None)
        if is_bundle(target) and target.resolve() != folder.resolve():
            held = load_as(Classifier, target)
            same = held.weights_checksum == model.weights_checksum
            require(same, f"{target} holds another model. Choose a new folder for --out.")
        previous = pack_calibration(model.calibration)
        require(_PREVIOUS in bundle.parts or not undo, f"{name} has no earlier calibration.")
        earlier = unpack_calibration(bundle.parts[_PREVIOUS]) if undo else None
        yield model, target
        if undo:
            model.calibration = earlier
        write_model(target, model.to_bundle()._replace(parts={_PREVIOUS: previous}))
