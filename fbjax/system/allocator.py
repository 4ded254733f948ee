"""Control of the C allocator, which decides much of JAX's speed and memory on a CPU."""

import ctypes
import platform

import numpy as np

_GLIBC = platform.libc_ver()[0] == "glibc"
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def reuse_large_blocks() -> None:
    """Tells glibc to keep what is freed, in one heap. Elsewhere it does nothing."""
    if _GLIBC:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


def release_freed_memory(keep: int = 0) -> None:
    """Returns glibc's free pages to the system, but for `keep` bytes at the top of the heap."""
    if _GLIBC:
        ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(keep))


def prefer_huge_pages(size: int) -> None:
    """Asks for 2 MB pages where the next block of this size will be, if freed ones are kept."""
    np.empty(size, np.uint8)  # NumPy asks for them, and the request outlives the array.
