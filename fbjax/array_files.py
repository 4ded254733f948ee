"""Named arrays in a folder, through Orbax, under any path that the file system allows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fbjax.paths import is_misread, temporary_links


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # Slow to import, and `import fbjax` need not pay.

    # Arrays pass through one host's memory, so hosts need no shared disk and no barrier.
    host = jax.process_index()
    one_host = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=one_host)
    return ocp.Checkpointer(handler, multiprocessing_options=one_host)


def write_arrays(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Makes `folder`, whose parent must exist."""
    folder = folder.resolve()
    if not is_misread(folder):
        _checkpointer().save(folder, arrays)
    else:
        with temporary_links([("parent", folder.parent)]) as links:
            _checkpointer().save(links / "parent" / folder.name, arrays)


def read_arrays(folder: Path) -> dict[str, np.ndarray]:
    """Undoes `write_arrays`."""
    folder = folder.resolve()
    # Under a path with `[`, fbjax 0.1 wrote the arrays but not the index at the top of the folder.
    unindexed = [] if (folder / "manifest.ocdbt").exists() else [*folder.glob("ocdbt.process_0/*")]
    if not (is_misread(folder) or unindexed):
        restored = _checkpointer().restore(folder)
    else:
        with temporary_links(
            {path.name: path for path in [*folder.iterdir(), *unindexed]}.items()
        ) as links:
            restored = _checkpointer().restore(links)
    return {name: np.asarray(array) for name, array in restored.items()}
