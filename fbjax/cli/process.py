"""Running a command as the whole process: Ctrl-C, logging, JAX's caches and short errors."""

import itertools
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any

from fbjax.system.errors import FbjaxError, StoppedError, printable

HELP = {"-h", "--help", "--helpfull"}


def asks_for_help(arguments: Sequence[str]) -> bool:
    """Whether a flag for help comes before any `--`."""
    return not HELP.isdisjoint(itertools.takewhile("--".__ne__, arguments))


def _quit_at_once(number: int, frame: object) -> None:
    os._exit(128 + number)


def quit_on_ctrl_c() -> None:
    """Until `run`, Ctrl-C ends the process with no traceback. Imports have nothing to save."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _quit_at_once)


def _show_unraisable(unraisable: Any) -> None:
    # After one write has failed, TensorStore reports the others to a loop that Orbax has closed.
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _lines(message: object) -> str:
    """Any message may hold a user's names."""
    return "\n".join(map(printable, str(message).split("\n")))


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _lines(super().format(record))


def _set_up_jax() -> None:
    from fbjax.inference import trace_cache
    from fbjax.system import compilation_cache, runtime

    if not runtime.has_accelerator_plugin():  # There, many threads would queue for one heap.
        runtime.keep_freed_memory()
    compilation_cache.enable()
    trace_cache.enable()


def run(main: Callable[[list[str]], int | None], arguments: list[str] | None = None) -> None:
    """Runs a command as the whole process. A user's mistake is printed without a traceback."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if not asks_for_help(arguments):  # The daily commands give their help without importing JAX.
        _set_up_jax()
    log = logging.getLogger("fbjax")
    log.addHandler(handler := logging.StreamHandler())
    handler.setFormatter(_Formatter())
    log.setLevel(logging.INFO)
    log.propagate = False
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs each error that it raises.
    sys.unraisablehook = _show_unraisable
    try:
        if signal.getsignal(signal.SIGINT) is _quit_at_once:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        status = main(arguments)
        sys.stdout.flush()
    except StoppedError as stopped:
        print(stopped, file=sys.stderr)
        sys.exit(128 + stopped.signal)
    except FbjaxError as error:
        sys.exit(f"Error: {_lines(error)}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:  # A folder without permission, or a drive that has gone.
        sys.exit(f"Error: {_lines(error)}")
    sys.exit(status)
