"""Traced programs, kept between processes.

JAX finds a compiled program in its cache only after tracing the function again, which makes a small
prediction take over half as long again. So the commands keep the StableHLO too.
"""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax
import jax

from fbjax.storage.files import replacing
from fbjax.system.errors import StorageError
from fbjax.system.runtime import tuned_jit

_CHECKSUM_BYTES = 32
_folder: Path | None = None


def enable() -> None:
    """Keeps traces for the rest of the process, if JAX keeps compiled programs on this machine."""
    global _folder
    place = jax.config.values["jax_compilation_cache_dir"]
    if place and "://" not in place and jax.config.values["jax_enable_compilation_cache"]:
        _folder = Path(place) / "fbjax_traces"
        _code()  # Now, since the files may be upgraded while a long command runs.


@functools.cache
def _code() -> list[tuple[int, int]]:
    sources = (path.stat() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return [(x.st_size, x.st_mtime_ns) for x in sources]


@functools.cache
def _environment() -> str:
    """All that decides a trace, apart from the function and its arguments."""
    return ascii((_code(), jax.__version__, flax.__version__, jax.devices(), jax.config.values))


def remembered(key: object, compute: Callable[[], bytes]) -> bytes:
    """`compute()`, from the disk if it is there. A cache that cannot be written is passed over.

    Args:
      key: Its `repr` must identify the result. None for one that must not be kept.
    """
    if _folder is None or key is None:
        return compute()
    path = _folder / hashlib.sha256(ascii((_environment(), key)).encode()).hexdigest()
    with contextlib.suppress(OSError):
        kept = path.read_bytes()
        if hashlib.sha256(content := kept[_CHECKSUM_BYTES:]).digest() == kept[:_CHECKSUM_BYTES]:
            return content
    content = compute()
    with contextlib.suppress(StorageError), replacing(path) as new:
        new.write_bytes(hashlib.sha256(content).digest() + content)
    return content


def remembered_jit(
    key: object, function: Callable[..., Any], convolutional: bool
) -> Callable[..., Any]:
    """`tuned_jit`, for a function of arrays in plain lists. `key` is as for `remembered`."""
    if _folder is None or key is None:
        return tuned_jit(function, convolutional)

    def call(*arguments: Any) -> Any:
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
        rounding = jax.config.values["jax_default_matmul_precision"]  # An export raises it.
        kept = remembered(
            (key, shapes, rounding),
            lambda: bytes(jax.export.export(jax.jit(function))(*shapes).serialize()),
        )
        return jax.export.deserialize(bytearray(kept)).call(*arguments)

    return tuned_jit(call, convolutional)
