"""Moves images through a network's iterations in full batches, several batches at a time.

XLA shares each operation among the cores, and loses time at every join. A batch for each core is
about a fifth faster. Images that go on wait for others until they fill a batch, so little work is
padding.
"""

import collections
import concurrent.futures
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from fbjax.classification.stepper import Batch, Stepper
from fbjax.data.padding import take_rows
from fbjax.runtime import count_streams

_LONGEST_WAIT = 16  # In batches. A rare hard image would hold up every answer behind it.


class _Job(NamedTuple):
    place: int  # In the list of iterations.
    positions: np.ndarray
    batch: Batch


class _Queues:
    """The images that wait for each iteration. The first reads its own as it needs them."""

    def __init__(self, images: Iterable[np.ndarray], sizes: Sequence[int]):
        self._images, self._sizes, self._read = iter(images), sizes, 0
        self._waiting: list[list[tuple[np.ndarray, Batch]]] = [[] for _ in sizes]

    def put(self, job: _Job) -> None:
        self._waiting[job.place].append((job.positions, job.batch))

    def _take(self, place: int) -> _Job:
        queue, size = self._waiting[place], self._sizes[place]
        parts = [queue.pop(0)]
        while (count := sum(len(positions) for positions, _ in parts)) < size and queue:
            parts.append(queue.pop(0))
        if count > size:
            queue.insert(0, take_rows(parts[-1], slice(size - count, None)))
            parts[-1] = take_rows(parts[-1], slice(size - count))
        joined = jax.tree.map(lambda *x: np.concatenate(x), *parts) if parts[1:] else parts[0]
        return _Job(place, *joined)

    def next_job(self, earliest_running: float) -> _Job | None:
        """A full batch, from as late an iteration as possible, or else what is left at the end."""
        overdue = self._read - _LONGEST_WAIT * max(self._sizes)
        for place, queue in reversed(list(enumerate(self._waiting))):
            count = sum(len(positions) for positions, _ in queue)
            if count >= self._sizes[place] or (count and queue[0][0][0] < overdue):
                return self._take(place)
        if new := list(itertools.islice(self._images, self._sizes[0])):
            self._read += len(new)
            return _Job(0, np.arange(self._read - len(new), self._read), Batch(np.stack(new)))
        place = next((i for i, queue in enumerate(self._waiting) if queue), None)
        return self._take(place) if place is not None and place <= earliest_running else None


def run_iterations(
    stepper: Stepper, images: Iterable[np.ndarray], iterations: Sequence[int], threshold: float
) -> Iterator[list[list[np.ndarray]]]:
    """Runs these iterations on each image, until its top probability reaches `threshold`.

    Which images share a batch does not depend on timing, so the results do not either.

    Yields:
      The next images in order, as they are ready. Each is a list of its iterations' probabilities.
    """
    images = iter(images)
    head = list(itertools.islice(images, 2))
    # One image is quicker without another thread.
    streams, sizes = 1, [1] * len(iterations)
    if len(head) > 1:
        streams, sizes = count_streams(), [stepper.batch_size(t) for t in iterations]
    queues = _Queues(itertools.chain(head, images), sizes)
    running: collections.deque[tuple[_Job, Callable]] = collections.deque()
    rows: dict[int, list[np.ndarray]] = collections.defaultdict(list)
    stopped, first = set[int](), 0

    def next_job() -> _Job | None:
        return queues.next_job(min((job.place for job, _ in running), default=np.inf))

    with concurrent.futures.ThreadPoolExecutor(streams) as pool:
        while True:
            while len(running) < 2 * streams - 1 and (job := next_job()):
                step = functools.partial(stepper.step, job.batch, iterations[job.place])
                running.append((job, pool.submit(step).result if streams > 1 else step))
            if not running:
                return

            (place, positions, _), result = running.popleft()
            batch, probabilities = result()
            for position, row in zip(positions.tolist(), probabilities, strict=True):
                rows[position].append(row)
            stop = (probabilities.max(-1) >= threshold) | (place + 1 == len(iterations))
            stopped.update(positions[stop].tolist())
            if not stop.all():
                rest = take_rows((positions, batch), ~stop) if stop.any() else (positions, batch)
                queues.put(_Job(place + 1, *rest))
            ready = []
            while first in stopped:
                stopped.remove(first)
                ready.append(rows.pop(first))
                first += 1
            if ready:
                yield ready
