"""A classifier's files, read without building its network."""

from pathlib import Path
from typing import NamedTuple

from fbjax import storage
from fbjax.classification.calibration import Outcomes
from fbjax.classification.policy import Calibration
from fbjax.classification.provenance import TrainedOn
from fbjax.classification.taxonomy import Taxonomy
from fbjax.data.pixels import PixelFormat
from fbjax.networks.saving import SavedNetwork
from fbjax.settings import from_dict

_KEYS = "outcomes.keys"


def pack_calibration(calibration: Calibration | None) -> storage.Bundle:
    """A calibration's share of a model's description and arrays."""
    if calibration is None:
        return storage.Bundle({}, {})
    about = calibration._asdict()
    arrays = storage.flatten_by_name({"outcomes": about.pop("outcomes")})
    if len(keys := about.pop("keys")):
        arrays[_KEYS] = keys
    return storage.Bundle({"calibration": about}, arrays)


def unpack_calibration(bundle: storage.Bundle) -> Calibration | None:
    """Undoes `pack_calibration`."""
    kept = [
        bundle.arrays[key] for x in Outcomes._fields if (key := f"outcomes.{x}") in bundle.arrays
    ]
    about = bundle.description.get("calibration", {})
    keys = {"keys": bundle.arrays[_KEYS]} if _KEYS in bundle.arrays else {}
    return Calibration(Outcomes(*kept), **about, **keys) if kept else None


class SavedClassifier(NamedTuple):
    """What `Classifier.save` wrote. Reading it needs no network, so any can be fine-tuned."""

    network: SavedNetwork
    taxonomy: Taxonomy
    pixels: PixelFormat
    calibration: Calibration | None
    trained_on: TrainedOn

    @classmethod
    def read(cls, bundle: storage.Bundle, folder: Path) -> "SavedClassifier":
        """Parses a model's contents."""
        saved = bundle.description
        arrays = {k: x for k, x in bundle.arrays.items() if not k.startswith("outcomes.")}
        keys = {x: arrays.pop(k) for x in TrainedOn._fields if (k := f"trained_on.{x}") in arrays}
        return cls(
            SavedNetwork.read(storage.Bundle(saved, arrays), folder),
            Taxonomy._restore(saved["taxonomy"]),
            from_dict(PixelFormat, saved["pixels"]),
            unpack_calibration(bundle),
            TrainedOn(**keys, partial=saved.get("trained_on_more", False)),
        )
