"""Named arrays in a folder, through Orbax, under any path that the file system allows."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tensorstore

from fbjax.paths import is_misread, temporary_links


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # Slow to import, and `import fbjax` need not pay.

    # Arrays pass through one host's memory, so hosts need no shared disk and no barrier.
    host = jax.process_index()
    one_host = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=True, multiprocessing_options=one_host)
    return ocp.Checkpointer(handler, multiprocessing_options=one_host)


def write_arrays(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Makes `folder`, whose parent must exist."""
    folder = folder.resolve()
    if not is_misread(folder):
        _checkpointer().save(folder, arrays)
    else:
        with temporary_links([("parent", folder.parent)]) as links:
            _checkpointer().save(links / "parent" / folder.name, arrays)


def _read(folder: Path) -> dict[str, np.ndarray]:
    """Through TensorStore, as Orbax does. Importing Orbax takes longer than a prediction."""
    metadata = json.loads((folder / "_METADATA").read_bytes())
    names = [entry["key_metadata"][0]["key"] for entry in metadata["tree_metadata"].values()]
    files = {"driver": "file", "path": f"{folder}/"}
    context = tensorstore.Context({"cache_pool": {"total_bytes_limit": 1_000_000}})
    store = tensorstore.KvStore.open({"driver": "ocdbt", "base": files}, context=context).result()
    spec = {"driver": "zarr3" if metadata.get("use_zarr3") else "zarr"}
    opened = [tensorstore.open(spec, kvstore=store / f"{name}/", read=True) for name in names]
    reads = [array.result().read() for array in opened]
    return {name: np.asarray(read.result()) for name, read in zip(names, reads, strict=True)}


def read_arrays(folder: Path) -> dict[str, np.ndarray]:
    """Undoes `write_arrays`."""
    folder = folder.resolve()
    # Under a path with `[`, fbjax 0.1 wrote the arrays but not the index at the top of the folder.
    unindexed = [] if (folder / "manifest.ocdbt").exists() else [*folder.glob("ocdbt.process_0/*")]
    if not (is_misread(folder) or unindexed):
        return _read(folder)
    entries = {path.name: path for path in [*folder.iterdir(), *unindexed]}
    with temporary_links(entries.items()) as links:
        return _read(links)
