"""Runs a network in JAX, one iteration at a time, so that images can leave a batch early.

XLA shares each operation among the cores, and loses time at every join. A batch for each core is
about a fifth faster.
"""

import functools
import json
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fbjax.data.padding import BATCH_SIZES, best_batch_size, call_padded
from fbjax.data.pixels import PixelFormat
from fbjax.inference import trace_cache
from fbjax.inference.early_exit.runtime import Batch, Costs, StepOutput
from fbjax.networks import cost
from fbjax.networks.image_network import ImageNetwork, distinct_steps, predict_step
from fbjax.networks.protocol import Variables
from fbjax.storage.arrays import checksum
from fbjax.system.forks import require_unforked
from fbjax.system.runtime import count_streams

_LARGEST_CONSTANT = 1024  # Values.
_COMPILING = threading.Lock()  # Not in a `JaxRuntime`, which could then not be copied.


class JaxRuntime:
    """A `Runtime` that holds the compiled iterations of one trained network."""

    name = "JAX"

    def __init__(
        self,
        network: ImageNetwork,
        variables: Variables,
        pixels: PixelFormat,
        knows_unknown: bool = False,
    ):
        require_unforked()
        variables = network.for_prediction(variables)
        self._network, self._variables, self._pixels = network, variables, pixels
        # Small arrays are compiled in. Passing hundreds of them is slow for one image.
        small = [x for x in jax.tree.leaves(variables) if x.size <= _LARGEST_CONSTANT]
        self._key = network.identity and (network.identity, pixels, checksum(small))
        self._program = functools.cache(self._build)
        self._compiled = set[tuple[int, int]]()
        self.streams, self.knows_unknown = count_streams(), knows_unknown
        self.closer_at = network.iterations - 1 if pixels.looks_closer else None

    @functools.cached_property
    def _large(self) -> list[jax.Array]:
        """Only when a step runs, since another runtime may hold this one just for its costs."""
        leaves = jax.tree.leaves(self._variables)
        return [jax.device_put(x) for x in leaves if x.size > _LARGEST_CONSTANT]

    def _count_macs(self, iterations: int) -> list[int]:
        require_unforked()

        def count() -> bytes:
            macs = cost.count_macs(self._network, self._pixels.side, iterations, self._variables)
            return json.dumps(macs).encode()

        return json.loads(trace_cache.remembered(self._key and (self._key, iterations), count))

    @functools.cached_property
    def costs(self) -> Costs:
        every = range(self._network.iterations)
        return Costs(tuple(self._count_macs(len(every))), tuple(map(self._network.follows, every)))

    @functools.cached_property
    def later_macs(self) -> int | None:
        if self._network.repeats_from is None:
            return None
        return self._count_macs(self._network.iterations + 1)[-1] - self.costs.macs[-1]

    @functools.cached_property
    def _carries(self) -> list[Any]:
        """The structure of the carry that each distinct step takes."""
        network, side, carries = self._network, self._pixels.side, [None]
        image = jax.ShapeDtypeStruct((1, side, side, 3), jnp.float32)
        for iteration in range(distinct_steps(network) - 1):
            step = functools.partial(predict_step, network, iteration=iteration)
            shapes = functools.partial(jax.eval_shape, step, self._variables, carries[-1], image)
            carries.append(shapes()[0] if network.follows(iteration + 1) else None)
        return list(map(jax.tree.structure, carries))

    def _build(self, index: int) -> Callable[..., Any]:
        network = self._network

        def step(large: list, images: jax.Array, carry: list, iteration: jax.Array) -> Any:
            given = iter(large)
            variables = jax.tree.map(
                lambda x: next(given) if x.size > _LARGEST_CONSTANT else jnp.asarray(x),
                self._variables,
            )
            after, *look = predict_step(
                network,
                variables,
                self._carries[index].unflatten(carry) if index else None,
                self._pixels.normalize(images),
                iteration if index == network.repeats_from else index,
            )
            return jax.tree.leaves(after), look

        return trace_cache.remembered_jit(
            self._key and (self._key, index), step, network.convolutional
        )

    def batch_size(self, iteration: int) -> int:
        work = np.diff(self.costs.macs, prepend=0)
        return best_batch_size(work[min(iteration, len(work) - 1)])

    def for_one_image(self) -> "JaxRuntime":
        return self

    def step(self, batch: Batch, iteration: int) -> tuple[list[Any], StepOutput]:
        require_unforked()
        index = min(iteration, distinct_steps(self._network) - 1)

        def call(padded: Batch) -> Any:
            inputs = self._large, padded.images, list(padded.carry), np.int32(iteration)
            if (shape := (index, len(padded.images))) in self._compiled:
                return self._program(index)(*inputs)
            with _COMPILING:  # Lock, so that only one thread compiles.
                outputs = self._program(index)(*inputs)
                self._compiled.add(shape)
            return outputs

        carry, look = call_padded(call, batch, BATCH_SIZES)
        return carry, StepOutput(*map(np.asarray, look))
