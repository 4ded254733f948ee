"""JAX's threads do not survive a fork, so a child that used them would wait for ever."""

import functools
import os

from fbjax.system.errors import FbjaxError

_first_process = functools.cache(os.getpid)


def require_unforked() -> None:
    """Call it before any use of JAX. It raises in a fork of a process that has called it."""
    if _first_process() != os.getpid():
        raise FbjaxError(
            "This process was forked from one that had used fbjax, and JAX would hang in it. Load "
            "the model only after forking, as gunicorn does without --preload, or start processes "
            "with multiprocessing's 'spawn'."
        )
