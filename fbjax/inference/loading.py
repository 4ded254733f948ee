"""Opening shipped and saved models."""

from pathlib import Path
from typing import Any, TypeVar

from fbjax import storage
from fbjax.errors import SettingsError, StorageError
from fbjax.inference.classifier import Classifier
from fbjax.inference.pose_estimator import PoseEstimator
from fbjax.inference.sorter import Sorter

T = TypeVar("T", Classifier, PoseEstimator, Sorter)
_SHIPPED = Path(__file__).parent / "shipped"
_KINDS: dict[Any, Any] = {model.KIND: model for model in (Classifier, PoseEstimator, Sorter)}


def _locate(model: str | Path) -> Path:
    shipped = sorted(path.name for path in _SHIPPED.glob("*") if storage.is_bundle(path))
    if isinstance(model, str) and model in shipped:
        return _SHIPPED / model
    folder = Path(model).expanduser()
    for candidate in (folder / "model", folder):
        if storage.is_bundle(candidate):
            return candidate
    if (folder / "settings.json").exists():
        raise StorageError(
            f"The run in {folder} has no model yet. Repeat its command to finish it."
        )
    raise StorageError(
        f"{model} is not a run's folder, a saved model or a shipped one ({', '.join(shipped)})."
    )


def load(model: str | Path) -> Any:
    """Opens a shipped model by name, a run's folder, or a folder that `save` wrote.

    Returns:
      A `Classifier`, a `PoseEstimator` or a `Sorter`. For a folder that has a shipped model's
      name, write './name'.
    """
    folder = _locate(model)
    bundle = storage.read_bundle(folder)
    if (kind := bundle.description.get("kind")) not in _KINDS:
        raise StorageError(f"{folder} is not a model that this fbjax knows.")
    return _KINDS[kind]._restore(bundle, folder)


def load_as(kind: type[T], model: str | Path) -> T:
    """`load`, where only one kind of model will do."""
    loaded = load(model)
    if not isinstance(loaded, kind):
        raise SettingsError(f"{model} is a {loaded.KIND}, and a {kind.KIND} is needed here.")
    return loaded
