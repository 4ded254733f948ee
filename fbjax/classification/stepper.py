"""Runs a network one iteration at a time, so that images can leave a batch early."""

import functools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fbjax import storage, trace_cache
from fbjax.data.padding import call_padded, in_batches, take_rows
from fbjax.data.pixels import PixelFormat
from fbjax.networks import cost
from fbjax.networks.protocol import StepNetwork, Variables, distinct_steps, predict_step

BATCH_SIZES = (1, 4, 16, 64, 128)
_LARGE_SIDE = 128  # From here on, more than 16 images at once cost memory and gain no speed.
_LONGEST_WAIT = 16  # In batches. A rare hard image would hold up every answer behind it.
_LARGEST_CONSTANT = 1024  # Values.


class Batch(NamedTuple):
    """uint8 images, and the arrays of the network's carry for them."""

    images: np.ndarray
    carry: Sequence[Any] = ()


class Stepper:
    """Holds the compiled iterations of one trained network.

    Attributes:
      batch_size: The most images that it runs at once.
    """

    def __init__(self, network: StepNetwork, variables: Variables, pixels: PixelFormat):
        self._network, self._variables, self._pixels = network, variables, pixels
        large_on_cpu = pixels.side >= _LARGE_SIDE and jax.default_backend() == "cpu"
        self._sizes = BATCH_SIZES[:3] if large_on_cpu else BATCH_SIZES
        self.batch_size = self._sizes[-1]
        # Small arrays are compiled in. Passing hundreds of them is slow for one image.
        leaves = jax.tree.leaves(variables)
        self._large = [jax.device_put(x) for x in leaves if x.size > _LARGEST_CONSTANT]
        small = [x for x in leaves if x.size <= _LARGEST_CONSTANT]
        self._key = network.identity and (network.identity, pixels, storage.checksum(small))
        self._program = functools.cache(self._build)

    @functools.cached_property
    def macs(self) -> list[int]:
        """Multiply-adds for one image up to the end of each iteration."""

        def count() -> bytes:
            macs = cost.count_macs(self._network, self._pixels.side, variables=self._variables)
            return json.dumps(macs).encode()

        return json.loads(trace_cache.remembered(self._key, count))

    @functools.cached_property
    def _carries(self) -> list[Any]:
        """The structure of the carry that each distinct step takes."""
        network, side, carries = self._network, self._pixels.side, [None]
        image = jax.ShapeDtypeStruct((1, side, side, 3), jnp.float32)
        for iteration in range(distinct_steps(network) - 1):
            step = functools.partial(predict_step, network, iteration=iteration)
            carry = (
                None
                if network.skippable
                else jax.eval_shape(step, self._variables, carries[-1], image)[0]
            )
            carries.append(carry)
        return list(map(jax.tree.structure, carries))

    def _build(self, index: int) -> Callable[..., Any]:
        network = self._network

        def step(large: list, images: jax.Array, carry: list, iteration: jax.Array) -> Any:
            given = iter(large)
            variables = jax.tree.map(
                lambda x: next(given) if x.size > _LARGEST_CONSTANT else jnp.asarray(x),
                self._variables,
            )
            after, logits = predict_step(
                network,
                variables,
                self._carries[index].unflatten(carry) if index else None,
                self._pixels.normalize(images),
                iteration if index == network.repeats_from else index,
            )
            return jax.tree.leaves(after), jax.nn.softmax(logits)

        return trace_cache.remembered_jit(self._key and (self._key, index), step)

    def step(self, batch: Batch, iteration: int) -> tuple[Batch, np.ndarray]:
        """Runs an iteration, counted from 0, on no more images than `batches` puts together."""
        program = self._program(min(iteration, distinct_steps(self._network) - 1))
        carry, probabilities = call_padded(
            lambda x: program(self._large, x.images, list(x.carry), np.int32(iteration)),
            batch,
            self._sizes,
        )
        return Batch(batch.images, carry), np.asarray(probabilities)

    def batches(self, images: Iterable[np.ndarray]) -> Iterator[Batch]:
        """Groups images for the first iteration, reading only as far as asked."""
        return map(Batch, in_batches(images, self.batch_size))

    def exit_early(
        self, images: Iterable[np.ndarray], threshold: float, iterations: Sequence[int]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Runs these iterations on each image, until its top probability reaches `threshold`.

        Images that go on wait for others until they fill a batch, so little work is padding.

        Yields:
          For the next images in order, each one's last iteration from 1, and its probabilities.
        """
        full = self.batch_size
        waiting: list[list[tuple[np.ndarray, Batch]]] = [[] for _ in iterations]
        stopped: dict[int, tuple[int, np.ndarray]] = {}
        first = 0  # The first image that has not been yielded.

        def drain(overdue: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            nonlocal first
            for place, (iteration, queue) in enumerate(zip(iterations, waiting, strict=True)):
                while queue:
                    count = sum(len(positions) for positions, _ in queue)
                    if count < full and queue[0][0][0] >= overdue:
                        break
                    pool = queue[0]
                    if len(queue) > 1:
                        pool = jax.tree.map(lambda *parts: np.concatenate(parts), *queue)
                    queue[:] = [take_rows(pool, slice(full, None))] if count > full else []
                    positions, batch = take_rows(pool, slice(full)) if count > full else pool
                    batch, probabilities = self.step(batch, iteration)
                    stop = (probabilities.max(-1) >= threshold) | (iteration == iterations[-1])
                    for position, row in zip(positions[stop], probabilities[stop], strict=True):
                        stopped[position] = iteration + 1, row
                    if not stop.all():
                        rest = (positions, batch)
                        waiting[place + 1].append(take_rows(rest, ~stop) if stop.any() else rest)
                    ready = []
                    while first in stopped:
                        ready.append(stopped.pop(first))
                        first += 1
                    if ready:
                        yield np.array([x for x, _ in ready]), np.stack([x for _, x in ready])

        for index, batch in enumerate(self.batches(images)):
            waiting[0].append((index * full + np.arange(len(batch.images)), batch))
            yield from drain((index - _LONGEST_WAIT) * full)
        yield from drain(np.inf)
