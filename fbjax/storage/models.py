"""Finding and opening a shipped or a saved model, of whatever task."""

import contextlib
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, TypeVar

from fbjax.storage.bundles import Bundle, DamagedError, is_bundle, read_bundle
from fbjax.storage.files import being_replaced, writing
from fbjax.storage.migrations import formerly_set_aside
from fbjax.system.errors import SettingsError, StorageError
from fbjax.system.forks import require_unforked
from fbjax.system.paths import local_path

_SHIPPED = Path(__file__).parents[1] / "shipped"


class Model(Protocol):
    """What a task trains.

    Attributes:
      KIND: Its name in a manifest and in messages.
    """

    KIND: ClassVar[str]

    @property
    def weights_checksum(self) -> str:
        """Identifies what was trained, whatever its calibration."""

    def save(self, folder: str | Path) -> None:
        """Writes a folder for `fbjax.load`."""

    @classmethod
    def _restore(cls, bundle: Bundle, folder: Path, code: Any, /) -> Self:
        """Undoes `save`. `code` is a user's own network or problem, if they passed one."""


M = TypeVar("M", bound=Model)


class UnfinishedError(StorageError):
    """A run has no model yet."""


def is_shipped(folder: Path) -> bool:
    """Whether a model's folder is part of fbjax."""
    return _SHIPPED.resolve() in folder.resolve().parents


def _set_aside(folder: Path) -> Path | None:
    """Where the folder's model lies, if a save was killed between its two renames."""
    places = () if folder.exists() else (being_replaced(folder), formerly_set_aside(folder))
    return next(filter(is_bundle, places), None)


def put_back(folder: Path) -> None:
    """Undoes a save that was killed between its two renames. Hold the folder's lock."""
    if kept := _set_aside(folder):
        with writing(folder):
            kept.rename(folder.resolve())


def locate(model: str | Path) -> Path:
    """The folder in which a model was saved."""
    shipped = sorted(path.name for path in _SHIPPED.glob("*") if is_bundle(path))
    if isinstance(model, str) and model in shipped:
        return _SHIPPED / model
    folder = local_path(model)
    for candidate in (folder / "model", folder):
        if is_bundle(candidate) or _set_aside(candidate) or is_bundle(candidate):  # A save may end.
            return candidate
    if (folder / "settings.json").exists():
        raise UnfinishedError(
            f"The run in {folder} has no model yet. Repeat its command to finish it."
        )
    raise StorageError(
        f"{model} is not a run's folder, a saved model or a shipped one ({', '.join(shipped)})."
    )


def _read_whole(folder: Path) -> Bundle:
    """Starts again if another process replaces the model meanwhile."""

    def identity() -> object:
        with contextlib.suppress(OSError):
            return (status := folder.stat()).st_ino, status.st_ctime_ns
        return None

    while True:
        before = identity()
        try:
            bundle = read_bundle(_set_aside(folder) or folder)
            if identity() == before:
                return bundle
        except DamagedError:
            if identity() == before:
                raise


def read_model(model: str | Path, kind: type[Model] | None = None) -> tuple[Bundle, Path]:
    """A model's contents and its folder. If `kind` is given, no other will do."""
    require_unforked()
    bundle = _read_whole(folder := locate(model))
    found = bundle.description.get("kind")
    if not found:
        raise StorageError(f"{folder} is not a model that this fbjax knows.")
    if kind and found != kind.KIND:
        article = "an" if found[0] in "aeiou" else "a"
        raise SettingsError(f"{model} is {article} {found}, and a {kind.KIND} is needed here.")
    return bundle, folder


def load_as(kind: type[M], model: str | Path, code: Any = None) -> M:
    """`fbjax.load`, where only one kind of model will do."""
    return kind._restore(*read_model(model, kind), code)
