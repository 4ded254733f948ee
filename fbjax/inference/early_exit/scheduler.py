"""Moves images through a runtime's iterations in full batches, several batches at a time.

Images that go on wait for others until they fill a batch, so little work is padding. Which images
share a batch does not depend on timing, so the results do not either.
"""

import collections
import concurrent.futures
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fbjax.inference.early_exit.rules import Policy, should_stop
from fbjax.inference.early_exit.runtime import Batch, Photo, Runtime, StepOutput

_LONGEST_WAIT = 16  # In batches. A rare hard image would hold up every answer behind it.


class _Job(NamedTuple):
    place: int  # In the policy's iterations.
    positions: np.ndarray
    photos: np.ndarray
    carry: Sequence[Any] = ()

    def take(self, rows: slice | np.ndarray) -> "_Job":
        carry = [np.asarray(x)[rows] for x in self.carry]
        return _Job(self.place, self.positions[rows], self.photos[rows], carry)


def _joined(jobs: Sequence[_Job]) -> _Job:
    rows = ((job.positions, job.photos, *job.carry) for job in jobs)
    positions, photos, *carry = map(np.concatenate, zip(*rows, strict=True))
    return _Job(jobs[0].place, positions, photos, carry)


def _step(runtime: Runtime, job: _Job, iteration: int) -> tuple[Sequence[Any], StepOutput]:
    """The next carry, and the look. A closer one sees the boxes that the carry points to."""
    views = [(photo.square, photo.frame) for photo in job.photos]
    if iteration == runtime.closer_at:
        views = [x.closer(y) for x, y in zip(job.photos, np.asarray(job.carry[0]), strict=True)]
    squares, boxes = zip(*views, strict=True)
    carry, look = runtime.step(Batch(np.stack(squares), job.carry), iteration)
    return carry, look._replace(box=np.array(boxes))


class _Queues:
    """The images that wait for each iteration. The first reads its own as it needs them."""

    def __init__(self, images: Iterable[Photo], sizes: Sequence[int]):
        self._images, self._sizes, self._read = iter(images), sizes, 0
        self.waiting = [collections.deque[_Job]() for _ in sizes]

    def _take(self, place: int) -> _Job:
        queue, size = self.waiting[place], self._sizes[place]
        parts = [queue.popleft()]
        while (count := sum(len(job.positions) for job in parts)) < size and queue:
            parts.append(queue.popleft())
        if count > size:
            queue.appendleft(parts[-1].take(slice(size - count, None)))
            parts[-1] = parts[-1].take(slice(size - count))
        return _joined(parts) if parts[1:] else parts[0]  # A whole batch stays on its device.

    def latest_job(self) -> _Job | None:
        """A batch that is full or overdue, from as late an iteration as possible."""
        overdue = self._read - _LONGEST_WAIT * max(self._sizes)
        for place, queue in reversed(list(enumerate(self.waiting))):
            count = sum(len(job.positions) for job in queue)
            if count >= self._sizes[place] or (count and queue[0].positions[0] < overdue):
                return self._take(place)
        return None

    def earliest_job(self, earliest_running: float) -> _Job | None:
        """New images, or else those of the first iteration that no running job can add to."""
        if new := list(itertools.islice(self._images, self._sizes[0])):
            self._read += len(new)
            return _Job(0, np.arange(self._read - len(new), self._read), np.fromiter(new, object))
        place = next((i for i, queue in enumerate(self.waiting) if queue), None)
        return self._take(place) if place is not None and place <= earliest_running else None


def _run(
    runtime: Runtime, images: Iterable[Photo], policy: Policy, depth_first: bool
) -> Iterator[tuple[np.ndarray, Iterator[StepOutput], np.ndarray]]:
    """Yields each batch's positions among the images, the look at each, and which of them stop."""
    images = iter(images)
    head = list(itertools.islice(images, 2))
    if len(head) > 1:
        streams, sizes = runtime.streams, [runtime.batch_size(t) for t in policy.iterations]
    else:  # One image is quicker without a thread.
        runtime, streams, sizes = runtime.for_one_image(), 1, [1] * len(policy.iterations)
    queues = _Queues(itertools.chain(head, images), sizes)
    running = collections.deque[tuple[_Job, Callable]]()

    def next_job() -> _Job | None:
        earliest = min((job.place for job, _ in running), default=math.inf)
        return (queues.latest_job() if depth_first else None) or queues.earliest_job(earliest)

    with concurrent.futures.ThreadPoolExecutor(streams) as pool:
        while True:
            while len(running) < 2 * streams - 1 and (job := next_job()):
                step = functools.partial(_step, runtime, job, policy.iterations[job.place])
                running.append((job, pool.submit(step).result if streams > 1 else step))
            if not running:
                return
            (place, positions, photos, _), result = running.popleft()
            carry, (probabilities, familiarity, boxes) = result()
            stop = should_stop(probabilities.max(-1), familiarity, policy.iterations[place], policy)
            if not stop.all():
                later = _Job(place + 1, positions, photos, carry)
                queues.waiting[later.place].append(later.take(~stop) if stop.any() else later)
            yield positions, map(StepOutput, probabilities, familiarity, boxes), stop


def by_image(
    runtime: Runtime, images: Iterable[Photo], policy: Policy
) -> Iterator[list[list[StepOutput]]]:
    """Runs each image until it stops, and holds only a few batches at a time.

    Yields:
      The next images in order, as they are ready. Each is a list of the looks at it.
    """
    rows = collections.defaultdict[int, list[StepOutput]](list)
    stopped, first = set[int](), 0
    for positions, looks, stop in _run(runtime, images, policy, depth_first=True):
        for position, row in zip(positions.tolist(), looks, strict=True):
            rows[position].append(row)
        stopped.update(positions[stop].tolist())
        ready = []
        while first in stopped:
            stopped.remove(first)
            ready.append(rows.pop(first))
            first += 1
        if ready:
            yield ready


def one_image(
    runtime: Runtime, image: Photo, iterations: Sequence[int]
) -> Iterator[tuple[StepOutput, Sequence[Any]]]:
    """Yields the look and the carry of each of these iterations, when it is asked for."""
    runtime, job = runtime.for_one_image(), _Job(0, np.zeros(1), np.fromiter([image], object))
    for iteration in iterations:
        carry, look = _step(runtime, job, iteration)
        job = job._replace(carry=carry)
        yield StepOutput(*(x[0] for x in look)), carry


def by_iteration(
    runtime: Runtime, images: Sequence[Photo], iterations: int
) -> Iterator[list[StepOutput]]:
    """Yields the looks at all images, at each iteration. None runs before it is asked for."""
    batches = _run(runtime, images, Policy(tuple(range(iterations))), depth_first=False)
    rows = (row for _, looks, _ in batches for row in looks)
    return (list(itertools.islice(rows, len(images))) for _ in range(iterations))


def by_deadline(
    runtime: Runtime, images: Sequence[Photo], iterations: int, deadline: float
) -> tuple[int, list[StepOutput]]:
    """How many iterations end by this `time.monotonic`, and the last one's looks.

    The first always runs. Each other starts only if the pace of the one before would do.
    """
    work, before = np.diff([0, *runtime.costs.macs, runtime.costs.macs[-1]]), time.monotonic()
    for count, rows in enumerate(by_iteration(runtime, images, iterations), 1):
        now = time.monotonic()
        if count == iterations or now + (now - before) * work[count] / work[count - 1] > deadline:
            return count, rows
        before = now
    raise ValueError("There is no iteration to run.")
