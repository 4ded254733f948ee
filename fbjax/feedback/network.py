"""The feedback network: a stack of recurrent modules that predicts at every iteration."""

from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from fbjax.errors import require
from fbjax.feedback.architecture import Architecture
from fbjax.feedback.ends import Head, Prediction, Stem
from fbjax.feedback.gates import Reading
from fbjax.feedback.module import FeedbackModule, ModuleState
from fbjax.layers.batch_norm import Iteration

# An unrolled scan saves copying every activation in and out of a stack, but compiles slower.
_UNROLL_UP_TO = 4


class State(NamedTuple):
    """All that the next iteration needs. Every array has the batch as its first axis.

    Attributes:
      source: The images, in a tuple. If every iteration sees the same view, the first module's
        reading of them takes their place after iteration 1, so that it is computed once.
      modules: Each module's state. None before the first iteration.
      logits: The last iteration's.
    """

    source: Reading
    modules: tuple[ModuleState, ...] | None = None
    logits: jax.Array | None = None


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
    # The first iteration does other work than the rest, so it stays outside the scan.
    state, first = step(network, State((images,)), 0)
    if network.is_initializing():
        step(network, state, 1)  # Creates the hidden paths, which a scan cannot.
        return jax.tree.map(lambda x: jnp.stack([x] * iterations), first)
    _, later = nn.scan(
        step,
        variable_broadcast="params" if train else True,
        variable_carry="batch_stats" if train else False,
        check_constancy_invariants=False,
        unroll=max(iterations - 1, 1) if iterations <= _UNROLL_UP_TO else 1,
    )(network, state, jnp.arange(1, iterations))
    return jax.tree.map(lambda x, rest: jnp.concatenate([x[None], rest]), first, later)


class FeedbackNetwork(nn.Module):
    """Figure 2 of the paper. Its input is normalised float images [N, H, W, 3]."""

    architecture: Architecture
    classes: int

    def setup(self) -> None:
        shape = self.architecture
        image_runs = shape.iterations if shape.views else 1
        self.stem = Stem(shape, image_runs)
        self.stack = [
            FeedbackModule(shape, layers, shape.iterations if depth else image_runs)
            for depth, layers in enumerate(shape.modules)
        ]
        self.head = Head(shape, self.classes)

    def step(self, state: State, iteration: Iteration, train: bool) -> tuple[State, Prediction]:
        """Runs one iteration, counted from 0. Start from `State((images,))`."""
        shape, (source, before, last_logits) = self.architecture, state
        if shape.views:
            x = self.stem(view(source[0], iteration), iteration, train)
            reading = self.stack[0].read(x, iteration, train)
            before = jax.tree.map(lambda kept: kept[:, :, ::-1], before)  # Follow the mirror.
        elif before is None:
            reading = source = self.stack[0].read(self.stem(source[0], 0, train), 0, train)
        else:
            reading = source

        after = []
        for depth, module in enumerate(self.stack):
            if depth:
                reading = module.read(x, iteration, train)
            kept, x = module(before[depth] if before else None, reading, iteration, train)
            after.append(kept)

        logits, features = self.head(x, iteration, train)
        if last_logits is not None and shape.logit_carry:
            # Without a gradient, each iteration learns to correct the last (as in BoostNet).
            logits += shape.logit_carry * lax.stop_gradient(last_logits)
        if last_logits is not None and shape.average and not train:
            logits = last_logits + (logits - last_logits) / (iteration + 1)
        return State(source, tuple(after), logits), Prediction(logits, features)

    def __call__(
        self, images: jax.Array, train: bool = False, iterations: int | None = None
    ) -> Prediction:
        """Returns every iteration's prediction, stacked: by default, as many as were trained."""
        return iterate(self, images, train, iterations)
