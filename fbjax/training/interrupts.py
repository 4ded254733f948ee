"""Lets a run finish its step and save before SIGTERM, Ctrl-C or a time limit ends it."""

import contextlib
import contextvars
import math
import signal
import threading
import time
from collections.abc import Iterator

_deadline = contextvars.ContextVar("deadline", default=math.inf)


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Any run inside it stops at its first step after this time."""
    token = _deadline.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def is_out_of_time() -> bool:
    """Whether a `time_limit` has passed."""
    return time.monotonic() >= _deadline.get()


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[list[int]]:
    """Yields a list that the first signal joins. A second signal has its usual effect."""
    received: list[int] = []
    on_main = threading.current_thread() is threading.main_thread()  # No other may set handlers.
    usual = {s: signal.getsignal(s) for s in (signal.SIGINT, signal.SIGTERM) if on_main}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def note(number: int, _: object) -> None:
        received.append(number)
        restore()

    for number in usual:
        signal.signal(number, note)
    try:
        yield received
    finally:
        restore()
