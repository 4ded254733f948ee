"""A calibration's share of a saved model."""

from fbjax.inference.early_exit.promises import Calibration
from fbjax.inference.early_exit.scoring import Outcomes
from fbjax.storage.arrays import flatten_by_name
from fbjax.storage.bundles import Bundle

_KEYS = "outcomes.keys"


def pack_calibration(calibration: Calibration | None) -> Bundle:
    """Its description and arrays."""
    if calibration is None:
        return Bundle({}, {})
    about = calibration._asdict()
    del about["other_precision"]
    arrays = flatten_by_name({"outcomes": about.pop("outcomes")})
    if len(keys := about.pop("keys")):
        arrays[_KEYS] = keys
    return Bundle({"calibration": about}, arrays)


def unpack_calibration(bundle: Bundle) -> Calibration | None:
    """Undoes `pack_calibration`."""
    description, arrays, _ = bundle
    if "calibration" not in description:
        return None
    outcomes = Outcomes(*(arrays[f"outcomes.{name}"] for name in Outcomes._fields))
    keys = {"keys": arrays[_KEYS]} if _KEYS in arrays else {}
    return Calibration(outcomes, **description["calibration"], **keys)
