"""Trees as named arrays, kept in a folder by Orbax under any path that the file system allows."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tensorstore

from fbjax.storage import migrations
from fbjax.storage.files import without_absl_logs
from fbjax.system.errors import StorageError
from fbjax.system.paths import is_misread, temporary_links


def flatten_by_name(tree: Any) -> dict[str, Any]:
    """Flattens a tree into its leaves, named by their dotted paths."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def unflatten_like(template: Any, arrays: Mapping[str, np.ndarray], folder: Path | str) -> Any:
    """Undoes `flatten_by_name`, given a tree of the right structure and shapes."""
    wanted = flatten_by_name(template)
    for name, leaf in wanted.items():
        if name not in arrays or arrays[name].shape != leaf.shape:
            raise StorageError(f"{folder} does not fit this model: it lacks {name} {leaf.shape}.")
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in wanted])


def digest(arrays: Mapping[str, np.ndarray], description: Mapping[str, Any]) -> str:
    """The SHA-256 of named arrays and of JSON values."""
    total = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        total.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return total.hexdigest()


def checksum(tree: Any) -> str:
    """Identifies a tree of arrays."""
    return digest(flatten_by_name(jax.device_get(tree)), {})[:16]


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # Slow to import, and `import fbjax` need not pay.

    # Arrays pass through one host's memory, so hosts need no shared disk and no barrier.
    host = jax.process_index()
    one_host = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.PyTreeCheckpointHandler(
        use_ocdbt=True, use_zarr3=False, multiprocessing_options=one_host
    )
    return ocp.Checkpointer(handler, multiprocessing_options=one_host)


def write_arrays(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Makes `folder`, whose parent must exist."""
    folder, checkpointer = folder.resolve(), _checkpointer()
    with without_absl_logs():
        if not is_misread(folder):
            checkpointer.save(folder, arrays)
        else:
            with temporary_links([("parent", folder.parent)]) as links:
                checkpointer.save(links / "parent" / folder.name, arrays)


def _read(folder: Path) -> dict[str, np.ndarray]:
    """Through TensorStore, as Orbax does. Importing Orbax takes longer than a prediction."""
    files = {"driver": "file", "path": f"{folder}/"}
    context = tensorstore.Context({"cache_pool": {"total_bytes_limit": 1_000_000}})
    store = tensorstore.KvStore.open({"driver": "ocdbt", "base": files}, context=context).result()
    keys = [key.decode().rpartition("/") for key in store.list().result()]
    names = sorted(name for name, _, file in keys if file == ".zarray")
    spec = {"driver": "zarr"}
    opened = [tensorstore.open(spec, kvstore=store / f"{name}/", read=True) for name in names]
    reads = [array.result().read() for array in opened]
    return {name: np.asarray(read.result()) for name, read in zip(names, reads, strict=True)}


def read_arrays(folder: Path) -> dict[str, np.ndarray]:
    """Undoes `write_arrays`."""
    folder = folder.resolve()
    unindexed = migrations.misplaced_index(folder)
    if not (is_misread(folder) or unindexed):
        return _read(folder)
    entries = {path.name: path for path in [*folder.iterdir(), *unindexed]}
    with temporary_links(entries.items()) as links:
        return _read(links)
