"""JSON files with a format version, and folders of arrays with a checksum."""

import contextlib
import json
import re
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fbjax.storage.arrays import digest, read_arrays, write_arrays
from fbjax.storage.files import cause_of, replacing, write_synced, write_text
from fbjax.storage.locks import lock_of_model, locked
from fbjax.storage.migrations import FORMAT_VERSION, upgrade, upgrade_calibration
from fbjax.system.errors import StorageError
from fbjax.system.forks import require_unforked
from fbjax.system.paths import local_path

_MANIFEST, _ARRAYS, _PARTS = "manifest.json", "arrays", "modules"
_OF_ORBAX = re.compile(r"[^.]+|.*ocdbt.*|commit_success\.txt|\.DS_Store")


class Bundle(NamedTuple):
    """A checkpoint or a model: JSON values, named arrays, and further bundles within it."""

    description: Mapping[str, Any]
    arrays: Mapping[str, Any]
    parts: Mapping[str, Any] = types.MappingProxyType({})


def merge_bundles(*shares: Bundle) -> Bundle:
    """One bundle with the descriptions and the arrays of all."""
    description = {name: x for share in shares for name, x in share.description.items()}
    return Bundle(description, {name: x for share in shares for name, x in share.arrays.items()})


class DamagedError(StorageError):
    """What was written cannot be read back."""


def to_json(values: Mapping[str, Any]) -> str:
    """`values` under the current format version."""
    return json.dumps({"format_version": FORMAT_VERSION, **values}, indent=1) + "\n"


def write_json(path: Path, values: Mapping[str, Any]) -> None:
    """Writes `to_json`."""
    write_text(path, to_json(values))


def read_versioned(path: Path) -> tuple[int, dict[str, Any]]:
    """A JSON file's format version, and its values as they were written."""
    try:
        values = json.loads(path.read_text(encoding="utf-8"))
        version = int(values.pop("format_version"))
    except OSError as error:
        raise DamagedError(f"Cannot read {path}: {cause_of(error)}.") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedError(f"{path} is damaged, or is not fbjax's.") from error
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{path} has format version {version}, and this fbjax reads up to "
            f"{FORMAT_VERSION}. Upgrade fbjax."
        )
    return version, values


def read_json(path: Path) -> dict[str, Any]:
    """What `write_json` wrote, in today's format."""
    return upgrade(path, *read_versioned(path))


def _fill(folder: Path, bundle: Bundle) -> None:
    arrays = {name: np.asarray(array) for name, array in bundle.arrays.items()}
    folder.mkdir(parents=True)
    if arrays:
        write_arrays(folder / _ARRAYS, arrays)
    for name, part in bundle.parts.items():
        _fill(folder / _PARTS / name, part)
    manifest = {"sha256": digest(arrays, bundle.description), **bundle.description}
    write_synced(folder / _MANIFEST, to_json(manifest).encode())


def write_bundle(folder: Path, bundle: Bundle) -> None:
    """Writes a folder: the arrays through Orbax, the description as JSON, each part below."""
    with replacing(folder) as new:
        _fill(new, bundle)
        if folder.exists():
            read_bundle(new)  # What is there goes only once its successor has been read.


def _is_ours(folder: Path) -> bool:
    """Whether it holds a bundle and nothing else."""
    held, parts = (
        [x for x in place.glob("*") if x.name != ".DS_Store"] for place in (folder, folder / _PARTS)
    )
    with contextlib.suppress(DamagedError):
        known = {path.name for path in held} <= {_MANIFEST, _ARRAYS, _PARTS}
        known &= all(_OF_ORBAX.fullmatch(path.name) for path in (folder / _ARRAYS).glob("*"))
        return known and "sha256" in read_json(folder / _MANIFEST) and all(map(_is_ours, parts))
    return False


def require_replaceable(folder: Path) -> None:
    """Refuses a folder that a user named, if it holds something of theirs."""
    held = {path.name for path in folder.glob("*")} - {".DS_Store"}
    if folder.is_file() or (held and not _is_ours(folder)):
        raise StorageError(f"{folder} holds other files than a saved model. Choose a new folder.")


def write_model(folder: str | Path, bundle: Bundle) -> None:
    """`write_bundle` for a folder that a user named. Processes that save to it take turns."""
    require_unforked()
    busy = f"Waiting for another process, which is writing {folder}."
    with locked(lock_of_model(folder := local_path(folder)), busy, wait=True):
        require_replaceable(folder)
        write_bundle(folder, bundle)


def is_bundle(folder: Path) -> bool:
    """Whether `write_bundle` wrote this folder."""
    return (folder / _MANIFEST).is_file()


def read_bundle(folder: Path) -> Bundle:
    """Undoes `write_bundle`. Each part has its own checksum, so one can be swapped for another."""
    version, description = read_versioned(folder / _MANIFEST)
    try:
        arrays = read_arrays(folder / _ARRAYS) if (folder / _ARRAYS).exists() else {}
    except (StorageError, ImportError):  # The fault is this machine's, and not the folder's.
        raise
    except Exception as error:  # Orbax has no type of its own for an unreadable checkpoint.
        raise DamagedError(
            f"The arrays in {folder} are damaged or unreadable ({cause_of(error)})."
        ) from error
    if description.pop("sha256", None) != digest(arrays, description):
        raise DamagedError(f"{folder} is damaged: its contents do not match their checksum.")
    upgrade_calibration(version, description, arrays)
    parts = {x.name: read_bundle(x) for x in (folder / _PARTS).glob("*") if is_bundle(x)}
    return Bundle(upgrade(folder / _MANIFEST, version, description), arrays, parts)
