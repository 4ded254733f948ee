"""Section 4.4: one Hourglass (Newell et al., 2016), with or without feedback.

Its logits are heat maps [N, H, W, outputs]. The settings' layers are the way down, `stack` of them
to a level. The way up mirrors them: each level reads the one below, enlarged, beside what went
down.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from fbjax.networks.baselines import feedforward_layers
from fbjax.networks.config import ConfiguredNetwork, Layer, NetworkConfig
from fbjax.networks.feedback.module import FeedbackModule, ModuleState
from fbjax.networks.feedback.network import RecurrentNetwork
from fbjax.networks.feedback.views import undo_view, view
from fbjax.networks.image_network import Prediction
from fbjax.networks.layers.batch_norm import Iteration
from fbjax.networks.layers.resize import resize
from fbjax.networks.stem_and_head import Stem

Layers = tuple[Layer, ...]


def _down_and_up(
    x: jax.Array,
    config: NetworkConfig,
    outputs: int,
    level: Callable[[str, Layers, jax.Array], jax.Array],
) -> Prediction:
    """The Hourglass after its stem. `level` runs the layers of one name."""
    above = []
    for depth, layers in enumerate(config.modules):
        above.append(x)
        x = level(f"down{depth}", layers, x)
    for depth, across in reversed(list(enumerate(above))):
        enlarged = jax.image.resize(x, (*across.shape[:3], x.shape[-1]), "nearest")
        layers = (Layer(across.shape[-1]),) * config.stack
        x = level(f"up{depth}", layers, jnp.concatenate([enlarged, across], axis=-1))
    x = x.astype(jnp.float32)
    return Prediction(nn.Dense(outputs, name="head")(x), x.mean((1, 2)))


class _RecurrentLevel(nn.Module):
    config: NetworkConfig
    layers: Layers

    @nn.compact
    def __call__(
        self, state: ModuleState | None, x: jax.Array, iteration: Iteration, train: bool
    ) -> tuple[ModuleState, jax.Array]:
        module = FeedbackModule(self.config, self.layers, self.config.iterations, name="module")
        return module(state, module.input_terms(x, iteration, train), iteration, train)


class _FeedforwardLevel(nn.Module):
    config: NetworkConfig
    layers: Layers

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        return feedforward_layers(x, self.config, self.layers, 0, train)


class HourglassCarry(NamedTuple):
    """What one iteration hands to the next.

    Attributes:
      stem: The stem's output, which is reused if every iteration sees the same image.
      states: The levels' states after the last iteration, or with views the last two.
      logits: The heat maps so far.
    """

    stem: jax.Array
    states: tuple[tuple[ModuleState, ...], ...]
    logits: jax.Array


class FeedbackHourglass(RecurrentNetwork):
    """Refines its heat maps at every iteration.

    With views or zooms, it answers with the mean of its heat maps so far.

    Attributes:
      mirrored: For each output, the one that it becomes in a mirror. By default, itself.
    """

    mirrored: tuple[int, ...] = ()

    @property
    def _lag(self) -> int:
        """How old the state is. A mirror swaps left and right, so each side keeps its own."""
        return 2 if self.config.views else 1

    @property
    def repeats_from(self) -> int:
        return len(self.config.zooms) + self._lag - 1

    @property
    def identity(self) -> str:
        return repr((super().identity, self.mirrored))

    @nn.compact
    def step(
        self, carry: HourglassCarry | None, images: jax.Array, iteration: Iteration, train: bool
    ) -> tuple[HourglassCarry, Prediction]:
        config, stride = self.config, math.prod(self.config.stem_strides)
        if carry and config.same_input:
            stem = carry.stem
        else:
            module = Stem(config, 1 if config.same_input else config.iterations, name="stem")
            stem = module(view(images, config, iteration, stride), iteration, train)
        states = carry.states if carry else ()
        before = iter(states[0] if len(states) == self._lag else itertools.repeat(None))
        after = []

        def level(name: str, layers: Layers, x: jax.Array) -> jax.Array:
            module = _RecurrentLevel(config, layers, name=name)
            state, x = module(next(before), x, iteration, train)
            after.append(state)
            return x

        logits, features = _down_and_up(stem, config, self.outputs, level)
        logits = resize(logits, *(side // stride for side in images.shape[1:3]))
        if config.views:
            logits = undo_view(logits, iteration, stride)
            if self.mirrored:
                logits = jnp.where(iteration % 2 == 1, logits[..., self.mirrored], logits)
        if carry and not config.same_input:
            logits = carry.logits + (logits - carry.logits) / (iteration + 1)
        states = (*states, tuple(after))[-self._lag :]
        return HourglassCarry(stem, states, logits), Prediction(logits, features)


class FeedforwardHourglass(ConfiguredNetwork):
    """Gives its heat maps in one step."""

    SETTINGS = (*ConfiguredNetwork.SETTINGS, "stack")

    @property
    def iterations(self) -> int:
        return 1

    @nn.compact
    def step(
        self, carry: None, images: jax.Array, iteration: Iteration, train: bool
    ) -> tuple[None, Prediction]:
        def level(name: str, layers: Layers, x: jax.Array) -> jax.Array:
            return _FeedforwardLevel(self.config, layers, name=name)(x, train)

        stem = Stem(self.config, name="stem")(images, 0, train)
        return None, _down_and_up(stem, self.config, self.outputs, level)
