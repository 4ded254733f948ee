"""Work in other threads, such as decoding files while the network runs."""

import collections
import concurrent.futures
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from fbjax.system.cores import count_cores
from fbjax.system.errors import DataError

K = TypeVar("K")
T = TypeVar("T")
R = TypeVar("R")
_AHEAD = 32
_MOST_THREADS = 8  # Each may hold a whole photo.


def map_ahead(
    function: Callable[[T], R],
    items: Iterable[T],
    threads: int,
    ahead: int,
    is_slow: Callable[[T], bool] = lambda _: True,
) -> Iterator[R]:
    """`map`, with the slow items begun early, in threads. `items` is iterated in the caller's."""
    items = iter(items)
    first = list(itertools.islice(items, 2))
    if len(first) < 2:  # Handing one item to a thread only adds to the wait for it.
        yield from map(function, first)
        return
    pool = concurrent.futures.ThreadPoolExecutor(threads)
    queue: collections.deque[Callable[[], R]] = collections.deque()
    try:
        for item in itertools.chain(first, items):
            call = functools.partial(function, item)
            queue.append(pool.submit(call).result if is_slow(item) else call)
            if len(queue) > ahead:
                yield queue.popleft()()
        while queue:
            yield queue.popleft()()
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead(
    read: Callable[[T], R], items: Iterable[T], is_slow: Callable[[T], bool] = lambda _: True
) -> Iterator[R]:
    """`map_ahead`, for image files."""
    return map_ahead(read, items, min(count_cores(), _MOST_THREADS), _AHEAD, is_slow)


def readable(
    paths: Iterable[tuple[K, Path]], read: Callable[[Path], T], skipped: list[str]
) -> Iterator[tuple[K, T]]:
    """Reads files ahead, each beside its key. One that cannot be read gets a line in `skipped`."""

    def attempt(pair: tuple[K, Path]) -> tuple[K, T] | DataError:
        try:
            return pair[0], read(pair[1])
        except DataError as error:
            return error

    for found in read_ahead(attempt, paths):
        if isinstance(found, DataError):
            skipped.append(str(found))
        else:
            yield found
