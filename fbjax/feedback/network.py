"""The feedback network: a stack of recurrent modules that predicts at every iteration."""

from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from fbjax.errors import require
from fbjax.feedback.architecture import Architecture
from fbjax.feedback.ends import Head, Prediction, Stem
from fbjax.feedback.gates import Reading
from fbjax.feedback.module import FeedbackModule, ModuleState
from fbjax.layers.batch_norm import Iteration
from fbjax.layers.resize import Resize

# An unrolled scan saves copying every activation in and out of a stack, but compiles slower.
_UNROLL_UP_TO = 4


class State(NamedTuple):
    """All that the next iteration needs. Every array has the batch as its first axis.

    Attributes:
      source: The images, in a tuple. If every iteration sees them alike, the first module's
        reading of them takes their place after iteration 1, so that it is computed once.
      modules: Each module's state. None before the first iteration.
      zoom: As long as the next zoom's index. A length is static under `jit`, as sizes must be.
    """

    source: Reading
    modules: tuple[ModuleState, ...] | None = None
    zoom: tuple[None, ...] = ()


def view(images: jax.Array, iteration: Iteration) -> jax.Array:
    """Mirrors the images at odd iterations, and moves them one pixel at every second pair."""
    shifted = jnp.concatenate([images[:, :1], images[:, :-1]], axis=1)
    shifted = jnp.concatenate([shifted[:, :, :1], shifted[:, :, :-1]], axis=2)
    images = jnp.where(iteration // 2 % 2 == 1, shifted, images)
    return jnp.where(iteration % 2 == 1, images[:, :, ::-1], images)


def iterate(network: Any, images: jax.Array, train: bool, iterations: int | None) -> Any:
    """Scans a bound module's `step` from `State((images,))`, and stacks what it predicts."""
    chex.assert_rank(images, 4)
    iterations = network.architecture.iterations if iterations is None else iterations
    require(iterations >= 1, f"iterations must be at least 1, not {iterations}.")

    def step(module: Any, state: State, iteration: Iteration) -> Any:
        return module.step(state, iteration, train)

    if network.architecture.remat and train and not network.is_initializing():
        step = nn.remat(step)
    state, predictions = State((images,)), []
    # The first iteration at each zoom does other work than the rest, so it stays outside the scan.
    unscanned = min(len(network.architecture.zooms), iterations)
    for iteration in range(unscanned):
        state, prediction = step(network, state, iteration)
        predictions.append(jax.tree.map(lambda x: x[None], prediction))
    if network.is_initializing():
        step(network, state, unscanned)  # Creates the hidden paths, which a scan cannot.
        predictions += predictions[-1:] * (iterations - unscanned)
    elif iterations > unscanned:
        _, later = nn.scan(
            step,
            variable_broadcast="params" if train else True,
            variable_carry="batch_stats" if train else False,
            check_constancy_invariants=False,
            unroll=iterations - unscanned if iterations <= _UNROLL_UP_TO else 1,
        )(network, state, jnp.arange(unscanned, iterations))
        predictions.append(later)
    return jax.tree.map(lambda *each: jnp.concatenate(each), *predictions)


class FeedbackNetwork(nn.Module):
    """Figure 2 of the paper. Its input is normalised float images [N, H, W, 3]."""

    architecture: Architecture
    classes: int

    def setup(self) -> None:
        shape = self.architecture
        require(shape.network == "feedback", f"A FeedbackNetwork cannot be a {shape.network}.")
        image_runs = 1 if shape.same_input else shape.iterations
        self.resize = Resize()
        self.stem = Stem(shape, image_runs)
        self.stack = [
            FeedbackModule(shape, layers, shape.iterations if depth else image_runs)
            for depth, layers in enumerate(shape.modules)
        ]
        self.head = Head(shape, self.classes)

    def step(self, state: State, iteration: Iteration, train: bool) -> tuple[State, Prediction]:
        """Runs one iteration, counted from 0. Start from `State((images,))`."""
        shape, (source, before, zoom) = self.architecture, state
        if before is None or not shape.same_input:
            x = view(source[0], iteration) if shape.views else source[0]
            scale = shape.zooms[len(zoom)]
            x = self.resize(x, *(max(round(side * scale), 1) for side in x.shape[1:3]))
            reading = self.stack[0].read(self.stem(x, iteration, train), iteration, train)
            source = reading if shape.same_input else source
        else:
            reading = source
        if shape.views:
            before = jax.tree.map(lambda kept: kept[:, :, ::-1], before)  # Follow the mirror.

        after = []
        for depth, module in enumerate(self.stack):
            if depth:
                reading = module.read(x, iteration, train)
            kept, x = module(before[depth] if before else None, reading, iteration, train)
            after.append(kept)

        next_zoom = (*zoom, None)[: len(shape.zooms) - 1]
        return State(source, tuple(after), next_zoom), self.head(x, iteration, train)

    def alone(self, images: jax.Array, train: bool, iteration: int) -> Prediction:
        """One iteration's prediction from an empty state, with a leading axis of 1."""
        zoom = (None,) * min(iteration, len(self.architecture.zooms) - 1)
        _, prediction = self.step(State((images,), zoom=zoom), iteration, train)
        return jax.tree.map(lambda x: x[None], prediction)

    def __call__(
        self, images: jax.Array, train: bool = False, iterations: int | None = None
    ) -> Prediction:
        """Returns every iteration's prediction, stacked: by default, as many as were trained."""
        return iterate(self, images, train, iterations)
