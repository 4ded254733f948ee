"""Control of the C allocator, which decides much of JAX's speed and memory on a CPU."""

import ctypes
import platform

_GLIBC = platform.libc_ver()[0] == "glibc"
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
