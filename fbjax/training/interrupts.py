"""Lets a run finish its step and save before SIGTERM or Ctrl-C ends it."""

import contextlib
import signal
import threading
from collections.abc import Iterator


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
