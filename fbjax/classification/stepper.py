"""Runs a network one iteration at a time, so that images can leave a batch early."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fbjax.data.padding import call_padded, in_batches, take_rows
from fbjax.data.pixels import PixelFormat
from fbjax.networks.protocol import Carry, StepNetwork, Variables, predict_step
from fbjax.runtime import tuned_jit

BATCH_SIZES = (1, 4, 16, 64, 128)
_LARGE_SIDE = 128  # From here on, more than 16 images at once cost memory and gain no speed.
_LARGEST_CONSTANT = 1024  # Values.


class Batch(NamedTuple):
    """uint8 images, and the network's carry for them."""

    images: np.ndarray
    carry: Carry = None


class Stepper:
    """Holds the compiled iterations of one trained network."""

    def __init__(self, network: StepNetwork, variables: Variables, pixels: PixelFormat):
        # Small arrays are compiled in. Passing hundreds of them is slow for one image.
        self._large = jax.tree.map(
            lambda x: jax.device_put(x) if x.size > _LARGEST_CONSTANT else None, variables
        )
        self._repeats_from = network.repeats_from
        large_on_cpu = pixels.side >= _LARGE_SIDE and jax.default_backend() == "cpu"
        self._sizes = BATCH_SIZES[:3] if large_on_cpu else BATCH_SIZES

        def step(large: Any, batch: Any, iteration: Any) -> tuple[Carry, jax.Array]:
            whole = jax.tree.map(
                lambda x, given: jnp.asarray(x) if given is None else given, variables, large
            )
            images = pixels.normalize(batch.images)
            carry, logits = predict_step(network, whole, batch.carry, images, iteration)
            return carry, jax.nn.softmax(logits)

        self._own_step, self._shared_step = tuned_jit(step, static_argnums=2), tuned_jit(step)

    def step(self, batch: Batch, iteration: int) -> tuple[Batch, np.ndarray]:
        """Runs an iteration, counted from 0, on no more images than `batches` puts together."""
        if self._repeats_from is None or iteration < self._repeats_from:
            step = functools.partial(self._own_step, self._large, iteration=iteration)
        else:
            step = functools.partial(self._shared_step, self._large, iteration=np.int32(iteration))
        carry, probabilities = call_padded(step, batch, self._sizes)
        return Batch(batch.images, carry), np.asarray(probabilities)

    def batches(self, images: Iterable[np.ndarray]) -> Iterator[Batch]:
        """Groups images for the first iteration, reading only as far as asked."""
        return map(Batch, in_batches(images, self._sizes[-1]))

    def exit_early(
        self, images: Iterable[np.ndarray], threshold: float, iterations: Sequence[int]
    ) -> Iterator[tuple[np.ndarray, int, np.ndarray]]:
        """Runs these iterations on each image, until its top probability reaches `threshold`.

        Images that go on wait for others until they fill a batch, so little work is padding.

        Yields:
          The positions of images that stopped, their last iteration from 1, and probabilities.
        """
        full = self._sizes[-1]
        waiting: list[list[tuple[np.ndarray, Batch]]] = [[] for _ in iterations]

        def drain(at_least: int) -> Iterator[tuple[np.ndarray, int, np.ndarray]]:
            for place, (iteration, queue) in enumerate(zip(iterations, waiting, strict=True)):
                while (count := sum(len(positions) for positions, _ in queue)) >= at_least:
                    pool = queue[0]
                    if len(queue) > 1:
                        pool = jax.tree.map(lambda *parts: np.concatenate(parts), *queue)
                    queue[:] = [take_rows(pool, slice(full, None))] if count > full else []
                    positions, batch = take_rows(pool, slice(full)) if count > full else pool
                    batch, probabilities = self.step(batch, iteration)
                    stop = (probabilities.max(-1) >= threshold) | (iteration == iterations[-1])
                    yield positions[stop], iteration + 1, probabilities[stop]
                    if not stop.all():
                        rest = (positions, batch)
                        waiting[place + 1].append(take_rows(rest, ~stop) if stop.any() else rest)

        for index, batch in enumerate(self.batches(images)):
            waiting[0].append((index * full + np.arange(len(batch.images)), batch))
            yield from drain(full)
        yield from drain(1)
