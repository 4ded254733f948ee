"""Section 4.4: one Hourglass (Newell et al., 2016), with or without feedback."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp

from fbjax.feedback.architecture import Architecture, Layer
from fbjax.feedback.baselines import plain_layers
from fbjax.feedback.ends import Stem
from fbjax.feedback.joints import JOINTS
from fbjax.feedback.module import FeedbackModule, ModuleState
from fbjax.feedback.network import State, iterate
from fbjax.layers.batch_norm import Iteration


class Sequence(nn.Module):
    """One of the Hourglass's sequences of layers: a recurrent module, or plain residual ones."""

    architecture: Architecture
    layers: tuple[Layer, ...]

    @nn.compact
    def __call__(
        self, state: ModuleState | None, x: jax.Array, iteration: Iteration, train: bool
    ) -> tuple[ModuleState, jax.Array]:
        shape = self.architecture
        if shape.network != "feedback":
            names = (f"layer{index}" for index in itertools.count())
            return ModuleState((), ()), plain_layers(x, shape, self.layers, names, train)
        module = FeedbackModule(shape, self.layers, shape.iterations, name="module")
        return module(state, module.read(x, iteration, train), iteration, train)


class Hourglass(nn.Module):
    """Maps normalised images to the logits [T, N, H, W, 16] of a heat map for each joint.

    The architecture's layers are the way down, `stack` of them to a level. The way up mirrors
    them: at each level, a sequence reads the level below, enlarged, beside what went down.
    """

    architecture: Architecture

    @nn.compact
    def step(self, state: State, iteration: Iteration, train: bool) -> tuple[State, jax.Array]:
        """Runs one iteration. The stem runs at the first alone."""
        shape, (x,), kept = self.architecture, state.source, []
        if state.modules is None:
            x = Stem(shape, name="stem")(x, 0, train)
        source, before = (x,), iter(state.modules or itertools.repeat(None))

        def through(name: str, layers: tuple[Layer, ...], x: jax.Array) -> jax.Array:
            memory, y = Sequence(shape, layers, name=name)(next(before), x, iteration, train)
            kept.append(memory)
            return y

        above = []
        for level, layers in enumerate(shape.modules):
            above.append(x)
            x = through(f"down{level}", layers, x)
        for level, across in reversed(list(enumerate(above))):
            enlarged = jax.image.resize(x, (*across.shape[:3], x.shape[-1]), "nearest")
            layers = (Layer(across.shape[-1]),) * shape.stack
            x = through(f"up{level}", layers, jnp.concatenate([enlarged, across], axis=-1))
        return State(source, tuple(kept)), nn.Dense(len(JOINTS), name="head")(x.astype(jnp.float32))

    def __call__(
        self, images: jax.Array, train: bool = False, iterations: int | None = None
    ) -> jax.Array:
        """Returns every iteration's heat maps, stacked."""
        if self.architecture.network != "feedback":
            return self.step(State((images,)), 0, train)[1][None]
        return iterate(self, images, train, iterations)
