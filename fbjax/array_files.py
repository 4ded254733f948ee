"""Named arrays in a folder, through Orbax, under any path that the file system allows."""

import contextlib
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fbjax.errors import StorageError

# Orbax takes brackets for a glob, a backslash for a separator and `gs:` for a bucket. Its back end
# reserves `.__lock`, and needs UTF-8. It is shown such paths through links.
_MISREAD = re.compile(r"[\[\\*?\udc80-\udcff]|:/|\.__lock")


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # Slow to import, and `import fbjax` need not pay.

    # Arrays pass through one host's memory, so hosts need no shared disk and no barrier.
    host = jax.process_index()
    one_host = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=one_host)
    return ocp.Checkpointer(handler, multiprocessing_options=one_host)


@contextlib.contextmanager
def _links(targets: Iterable[tuple[str, Path]]) -> Iterator[Path]:
    """A temporary folder that holds a link of each name."""
    with contextlib.ExitStack() as stack:
        try:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fbjax")))
            for name, target in targets:
                (folder / name).symlink_to(target)
        except OSError as error:
            raise StorageError(
                f"This path is opened through links in the temporary folder, and they cannot be "
                f"made ({error.strerror}). Set TMPDIR to a writable folder."
            ) from error
        yield folder


def write_arrays(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Makes `folder`, whose parent must exist."""
    folder = folder.resolve()
    if not _MISREAD.search(str(folder)):
        _checkpointer().save(folder, arrays)
    else:
        with _links([("parent", folder.parent)]) as links:
            _checkpointer().save(links / "parent" / folder.name, arrays)


def read_arrays(folder: Path) -> dict[str, np.ndarray]:
    """Undoes `write_arrays`."""
    folder = folder.resolve()
    # Under a path with `[`, fbjax 0.1 wrote the arrays but not the index at the top of the folder.
    unindexed = [] if (folder / "manifest.ocdbt").exists() else [*folder.glob("ocdbt.process_0/*")]
    if not (_MISREAD.search(str(folder)) or unindexed):
        restored = _checkpointer().restore(folder)
    else:
        with _links({path.name: path for path in [*folder.iterdir(), *unindexed]}.items()) as links:
            restored = _checkpointer().restore(links)
    return {name: np.asarray(array) for name, array in restored.items()}
