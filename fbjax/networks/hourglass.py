"""Section 4.4: one Hourglass (Newell et al., 2016), with or without feedback.

Its logits are heat maps [N, H, W, outputs]. The settings' layers are the way down, `stack` of them
to a level. The way up mirrors them: each level reads the one below, enlarged, beside what went
down.
"""

import dataclasses
import itertools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from fbjax.layers.batch_norm import Iteration
from fbjax.networks.config import ConfiguredNetwork, Layer, StackedConfig
from fbjax.networks.feedback.config import RecurrentConfig
from fbjax.networks.feedback.module import FeedbackModule, ModuleState
from fbjax.networks.feedback.network import RecurrentNetwork
from fbjax.networks.feedforward import FeedforwardConfig, feedforward_layers
from fbjax.networks.protocol import Prediction
from fbjax.networks.stem_and_head import Stem

Layers = tuple[Layer, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class FeedbackHourglassConfig(RecurrentConfig):
    """Each level is a recurrent module."""

    KIND = "feedback_hourglass"


@dataclasses.dataclass(frozen=True, kw_only=True)
class VGGHourglassConfig(FeedforwardConfig, StackedConfig):
    """Each level is plain layers."""

    KIND, SHORTCUTS = "vgg_hourglass", False


@dataclasses.dataclass(frozen=True, kw_only=True)
class ResNetHourglassConfig(VGGHourglassConfig):
    """Each level is residual layers."""

    KIND, SHORTCUTS = "resnet_hourglass", True


def _down_and_up(
    x: jax.Array,
    config: StackedConfig,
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
    config: RecurrentConfig
    layers: Layers

    @nn.compact
    def __call__(
        self, state: ModuleState | None, x: jax.Array, iteration: Iteration, train: bool
    ) -> tuple[ModuleState, jax.Array]:
        module = FeedbackModule(self.config, self.layers, self.config.iterations, name="module")
        return module(state, module.input_terms(x, iteration, train), iteration, train)


class _FeedforwardLevel(nn.Module):
    config: FeedforwardConfig
    layers: Layers

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        return feedforward_layers(x, self.config, self.layers, 0, train)


class HourglassCarry(NamedTuple):
    """The stem's output, which is computed once, and each level's state."""

    stem: jax.Array
    levels: tuple[ModuleState, ...]


class FeedbackHourglass(RecurrentNetwork):
    """Refines its heat maps at every iteration."""

    @nn.compact
    def step(
        self, carry: HourglassCarry | None, images: jax.Array, iteration: Iteration, train: bool
    ) -> tuple[HourglassCarry, Prediction]:
        stem = carry.stem if carry else Stem(self.config, name="stem")(images, 0, train)
        before, after = iter(carry.levels if carry else itertools.repeat(None)), []

        def level(name: str, layers: Layers, x: jax.Array) -> jax.Array:
            module = _RecurrentLevel(self.config, layers, name=name)
            state, x = module(next(before), x, iteration, train)
            after.append(state)
            return x

        prediction = _down_and_up(stem, self.config, self.outputs, level)
        return HourglassCarry(stem, tuple(after)), prediction


class FeedforwardHourglass(ConfiguredNetwork):
    """Gives its heat maps in one step."""

    config: VGGHourglassConfig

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
