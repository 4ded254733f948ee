"""Control of the C allocator, which decides much of JAX's speed and memory on a CPU."""

import ctypes
import platform
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_GLIBC = platform.libc_ver()[0] == "glibc"
_ALIGNMENT_ROOM = 128
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Tells glibc to reuse large blocks, for the rest of the process. Elsewhere it does nothing.

    On a CPU, XLA allocates a step's working memory anew at each call. glibc maps such blocks
    from the kernel and returns them when freed, so every step faults in every page again.
    Threads keep the heap that they started with: call this before JAX runs anything.
    """
    if _GLIBC:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


def release_freed_memory() -> None:
    """Returns glibc's free pages to the system, once."""
    if _GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def in_one_block(step: Callable[..., T], size: int) -> Callable[..., T]:
    """Wraps a function that allocates a block of `size` bytes, so that one copy stays in memory.

    Small allocations can wedge a freed block. The next call then takes a new one, and under
    `keep_freed_memory` the old ones pile up. So ask first where the block would land.
    """
    if not _GLIBC:
        return step
    libc, last = ctypes.CDLL(None), 0
    libc.malloc.restype = ctypes.c_size_t

    def guarded(*arguments: Any) -> T:
        nonlocal last
        address = libc.malloc(ctypes.c_size_t(size + _ALIGNMENT_ROOM))
        libc.free(ctypes.c_void_p(address))
        if abs(address - last) > size // 16:
            release_freed_memory()
            last = address
        return step(*arguments)

    return guarded
