"""Writes that either happen whole or not at all, and reads that notice damage."""

import contextlib
import errno
import hashlib
import json
import os
import shutil
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from fbjax.array_files import read_arrays, write_arrays
from fbjax.errors import FbjaxError, StorageError
from fbjax.paths import local_path

FORMAT_VERSION = 2  # Version 1 differs in a model's network: see fbjax/networks/saving.py.
_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
REPLACED = ".replaced.partial"
_MANIFEST, _ARRAYS, _PARTS = "manifest.json", "arrays", "modules"


class Bundle(NamedTuple):
    """A checkpoint or a model: JSON values, named arrays, and further bundles within it."""

    description: Mapping[str, Any]
    arrays: Mapping[str, Any]
    parts: Mapping[str, Any] = types.MappingProxyType({})


class DamagedError(StorageError):
    """What was written cannot be read back."""


def _disk_fault(error: BaseException) -> str | None:
    """Libraries in C++ bury the system's words in long messages of their own."""
    faults = (*map(os.strerror, _DISK_ERRNOS), "Not enough disk space")  # The last is TFDS's.
    return next((fault for fault in faults if fault in str(error)), None)


def cause_of(error: Exception) -> str:
    """The part of another library's message that a user can act on."""
    if fault := _disk_fault(error):
        return fault
    first_line = str(error).partition("\n")[0].partition(" [")[0]
    return getattr(error, "strerror", None) or first_line[-200:].rstrip(".:")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reports a failure to write `path`, such as a full disk, as a `StorageError`."""
    try:
        yield
    except FbjaxError:
        raise
    except Exception as error:  # Orbax raises ValueError for these, and ArrayRecord RuntimeError.
        if not (isinstance(error, OSError | ValueError) or _disk_fault(error)):
            raise
        raise StorageError(
            f"Cannot write {path}: {cause_of(error)}. Check that the folder is writable and the "
            "disk is not full, then try again."
        ) from error


def write_partial(path: Path, content: bytes) -> Path:
    """Writes a file beside `path`, ready to be renamed to it."""
    partial = path.with_name(path.name + ".partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    return partial


def write_text(path: Path, text: str) -> None:
    """Replaces `path` in one step."""
    with writing(path):
        write_partial(path, text.encode(errors="replace")).replace(path)


def to_json(values: Mapping[str, Any]) -> str:
    """`values` under the current format version."""
    return json.dumps({"format_version": FORMAT_VERSION, **values}, indent=1) + "\n"


def write_json(path: Path, values: Mapping[str, Any]) -> None:
    """Writes `to_json`."""
    write_text(path, to_json(values))


def _read_versioned(path: Path) -> tuple[int, dict[str, Any]]:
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
    """Reads what `write_json` wrote, and refuses a format newer than this release knows."""
    return _read_versioned(path)[1]


def format_version(path: Path) -> int:
    """The version under which `write_json` wrote this file."""
    return _read_versioned(path)[0]


def flatten_by_name(tree: Any) -> dict[str, Any]:
    """Flattens a tree into its leaves, named by their dotted paths."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def unflatten_like(template: Any, arrays: Mapping[str, np.ndarray], folder: Path) -> Any:
    """Undoes `flatten_by_name`, given a tree of the right structure and shapes."""
    wanted = flatten_by_name(template)
    for name, leaf in wanted.items():
        if name not in arrays or arrays[name].shape != leaf.shape:
            raise StorageError(f"{folder} does not fit this model: it lacks {name} {leaf.shape}.")
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in wanted])


def _digest(arrays: Mapping[str, np.ndarray], description: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def checksum(tree: Any) -> str:
    """Identifies a tree of arrays."""
    return _digest(flatten_by_name(jax.device_get(tree)), {})[:16]


def being_replaced(folder: Path) -> Path:
    """Where a bundle lies for the moment in which `write_bundle` puts another in its place."""
    return Path(f"{folder.resolve()}{REPLACED}")


def write_bundle(folder: Path, bundle: Bundle) -> None:
    """Writes a folder: the arrays through Orbax, the description as JSON, each part below."""
    folder = folder.resolve()
    partial, replaced = folder.with_name(f"{folder.name}.partial"), being_replaced(folder)
    arrays = {name: np.asarray(array) for name, array in bundle.arrays.items()}
    shutil.rmtree(partial, ignore_errors=True)
    try:
        with writing(folder):
            partial.mkdir(parents=True)
            if arrays:
                write_arrays(partial / _ARRAYS, arrays)
        for name, part in bundle.parts.items():
            write_bundle(partial / _PARTS / name, part)
        checksum = _digest(arrays, bundle.description)
        write_json(partial / _MANIFEST, {"sha256": checksum, **bundle.description})
        with writing(folder):
            if folder.exists():
                read_bundle(partial)  # What is there goes only once its successor has been read.
                shutil.rmtree(replaced, ignore_errors=True)
                folder.rename(replaced)
            partial.rename(folder)
    finally:
        with contextlib.suppress(OSError):  # The disk has gone, which is being reported.
            if replaced.exists() and not folder.exists():
                replaced.rename(folder)
            for leftover in (partial, replaced):
                shutil.rmtree(leftover, ignore_errors=True)


def require_replaceable(folder: Path) -> None:
    """Refuses a folder that a user named, if it holds something of theirs."""
    held = {path.name for path in folder.glob("*")} - {".DS_Store"}
    ours = False
    with contextlib.suppress(DamagedError):
        ours = held <= {_MANIFEST, _ARRAYS, _PARTS} and "sha256" in read_json(folder / _MANIFEST)
    if folder.is_file() or (held and not ours):
        raise StorageError(f"{folder} holds other files than a saved model. Choose a new folder.")


def write_model(folder: Path, bundle: Bundle) -> None:
    """`write_bundle` for a folder that a user named."""
    require_replaceable(folder := local_path(folder))
    write_bundle(folder, bundle)


def is_bundle(folder: Path) -> bool:
    """Whether `write_bundle` wrote this folder."""
    return (folder / _MANIFEST).is_file()


def read_bundle(folder: Path) -> Bundle:
    """Undoes `write_bundle`. Each part has its own checksum, so one can be swapped for another."""
    description, arrays = read_json(folder / _MANIFEST), {}
    try:
        if (folder / _ARRAYS).exists():
            arrays = read_arrays(folder / _ARRAYS)
    except (StorageError, ImportError):  # The fault is this machine's, and not the folder's.
        raise
    except Exception as error:  # Orbax has no type of its own for an unreadable checkpoint.
        raise DamagedError(
            f"The arrays in {folder} are damaged or unreadable ({cause_of(error)})."
        ) from error
    if description.pop("sha256", None) != _digest(arrays, description):
        raise DamagedError(f"{folder} is damaged: its contents do not match their checksum.")
    parts = {
        path.name: read_bundle(path) for path in (folder / _PARTS).glob("*") if is_bundle(path)
    }
    return Bundle(description, arrays, parts)
