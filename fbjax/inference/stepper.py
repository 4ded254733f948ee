"""Runs a network one iteration at a time, on batches of a few fixed sizes."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from fbjax.data.pixels import PixelFormat
from fbjax.feedback.baselines import Network
from fbjax.feedback.network import State
from fbjax.runtime import tuned_jit

# Every batch is padded to one of these, so few programs are ever compiled.
BATCH_SIZES = (1, 4, 16, 64, 128)


def _rows(tree: Any, rows: Any) -> Any:
    return jax.tree.map(lambda x: np.asarray(x)[rows], tree)


def one_iteration(
    network: Network, pixels: PixelFormat, variables: Any, state: State, iteration: Any
) -> tuple[State, jax.Array]:
    """The next state and the probabilities. The first iteration takes `State((uint8 images,))`."""
    if state.modules is None:
        state, iteration = State((pixels.normalize(state.source[0]),)), 0
    result: Any = network.apply(variables, state, iteration, False, method="step")
    state, prediction = result
    return state, jax.nn.softmax(prediction.logits)


class Stepper:
    """Holds the compiled iterations of one trained network."""

    def __init__(self, network: Network, variables: Any, pixels: PixelFormat):
        # Only kernels are arguments. Passing hundreds of small vectors is slow for one image.
        self._kernels = jax.tree.map(
            lambda x: jax.device_put(x) if x.ndim == 4 else None, variables
        )

        def step(kernels: Any, state: State, iteration: Any) -> tuple[State, jax.Array]:
            whole = jax.tree.map(lambda x, given: x if given is None else given, variables, kernels)
            return one_iteration(network, pixels, whole, state, iteration)

        self._step = tuned_jit(step)

    def step(self, state: State, iteration: int) -> tuple[State, np.ndarray]:
        """Runs an iteration, counted from 0, on at most `BATCH_SIZES[-1]` images."""
        count = len(state.source[0])
        size = next(size for size in BATCH_SIZES if size >= count)
        if size > count:
            state = _rows(state, np.minimum(np.arange(size), count - 1))
        result = self._step(self._kernels, state, np.int32(iteration))
        state, probabilities = _rows(result, slice(count)) if size > count else result
        return state, np.asarray(probabilities)

    def batches(self, images: Iterable[np.ndarray]) -> Iterator[State]:
        """Groups images into states for the first iteration, reading only as far as asked."""
        images = iter(images)
        while chunk := list(itertools.islice(images, BATCH_SIZES[-1])):
            yield State((np.stack(chunk),))  # type: ignore[arg-type]

    def exit_early(
        self, images: Iterable[np.ndarray], threshold: float, iterations: int
    ) -> Iterator[tuple[np.ndarray, int, np.ndarray]]:
        """Runs each image until its top probability reaches `threshold`, or to the end.

        Images that go on wait for others until they fill a batch, so little work is padding.

        Yields:
          The positions of images that stopped, their count of iterations, and probabilities.
        """
        full = BATCH_SIZES[-1]
        waiting: list[list[tuple[np.ndarray, State]]] = [[] for _ in range(iterations)]

        def drain(at_least: int) -> Iterator[tuple[np.ndarray, int, np.ndarray]]:
            for iteration, queue in enumerate(waiting):
                while (count := sum(len(positions) for positions, _ in queue)) >= at_least:
                    pool = queue[0]
                    if len(queue) > 1:
                        pool = jax.tree.map(lambda *parts: np.concatenate(parts), *queue)
                    queue[:] = [_rows(pool, slice(full, None))] if count > full else []
                    positions, state = _rows(pool, slice(full)) if count > full else pool
                    state, probabilities = self.step(state, iteration)
                    stop = (probabilities.max(-1) >= threshold) | (iteration == iterations - 1)
                    yield positions[stop], iteration + 1, probabilities[stop]
                    if not stop.all():
                        going = (
                            _rows((positions, state), ~stop) if stop.any() else (positions, state)
                        )
                        waiting[iteration + 1].append(going)

        for index, state in enumerate(self.batches(images)):
            waiting[0].append((index * full + np.arange(len(state.source[0])), state))
            yield from drain(full)
        yield from drain(1)
