"""Decoding files in other threads, while the network runs."""

import collections
import concurrent.futures
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_AHEAD = 32
_MOST_THREADS = 8  # Each may hold a whole photo.


def read_ahead(
    read: Callable[[T], R], items: Iterable[T], is_slow: Callable[[T], bool] = lambda _: True
) -> Iterator[R]:
    """`map`, with the slow items read early, in threads. `items` is iterated in the caller's."""
    items = iter(items)
    first = list(itertools.islice(items, 2))
    if len(first) < 2:  # Handing one item to a thread only adds to the wait for it.
        yield from map(read, first)
        return
    pool = concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    queue: collections.deque[Callable[[], R]] = collections.deque()
    try:
        for item in itertools.chain(first, items):
            slow = is_slow(item)
            queue.append(pool.submit(read, item).result if slow else functools.partial(read, item))
            if len(queue) > _AHEAD:
                yield queue.popleft()()
        while queue:
            yield queue.popleft()()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
