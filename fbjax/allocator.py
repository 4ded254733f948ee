"""Control of the C allocator, which decides much of JAX's speed and memory on a CPU."""

import ctypes
import platform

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
