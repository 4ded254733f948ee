"""Showing that long work goes on: a bar on a terminal, and elsewhere a line now and then."""

import logging
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

import tqdm

T = TypeVar("T")
_log = logging.getLogger(__name__)
_BAR_DELAY, _LINE_SECONDS = 1, 15  # So that quick work prints nothing.


def with_progress(
    items: Iterable[T], label: str, unit: str, total: int | None = None
) -> Iterator[T]:
    """The items, counted as each is done."""
    total = len(items) if isinstance(items, Sized) else total
    options = {"unit": f" {unit}", "disable": None, "leave": False, "delay": _BAR_DELAY}
    with tqdm.tqdm(desc=label, total=total, **options) as bar:
        said = time.monotonic()
        for count, item in enumerate(items, 1):
            yield item
            bar.update()
            if bar.disable and time.monotonic() - said >= _LINE_SECONDS:
                _log.info("%s: %d%s %s.", label, count, f" of {total}" * bool(total), unit)
                said = time.monotonic()
