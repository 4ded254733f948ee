"""The feedback network as a module that runs all its iterations, for a user's own loop."""

import math
from typing import Any, NamedTuple

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp

from fbjax.networks.architecture import Architecture
from fbjax.networks.config import NetworkConfig, PartsConfig
from fbjax.networks.feedback.cells import Cell, Update, as_cell
from fbjax.networks.feedback.module import ModuleState
from fbjax.networks.feedback.network import FeedbackCarry, FeedbackClassifier
from fbjax.networks.layers.batch_norm import Iteration
from fbjax.networks.layers.resize import resize
from fbjax.system.errors import require


@flax.struct.dataclass
class NetworkCarry:
    """Where a `FeedbackNetwork` has got to. It holds nothing of the inputs but the states.

    Attributes:
      modules: Each module's `memory`, whose first array is its hidden state.
      iteration: How many iterations have run.
      zooms_passed: The same, up to the last new zoom. It is static, as the zooms decide shapes.
    """

    modules: tuple[ModuleState, ...]
    iteration: jax.Array
    zooms_passed: int = flax.struct.field(pytree_node=False)


class FeedbackOutputs(NamedTuple):
    """What a `FeedbackNetwork` makes of N inputs in T iterations.

    Attributes:
      logits: [T, N, classes], or [T, N, H, W, classes] if it is `per_pixel`.
      features: What the last layer read, [T, N, channels] or as maps.
      states: Each module's hidden state, [T, N, h, w, channels]. With several zooms, they are
        resized to the last one's maps.
      carry: To pass to another call, which then goes on from here.
    """

    logits: jax.Array
    features: jax.Array
    states: tuple[jax.Array, ...]
    carry: NetworkCarry


class _WithStates(FeedbackClassifier):
    """Its steps also give the hidden states, at one size, so that they can be stacked."""

    def step(self, carry: Any, images: jax.Array, iteration: Iteration, train: bool) -> Any:
        carry, prediction = super().step(carry, images, iteration, train)
        states, config = [module.memory[0] for module in carry.modules], self.config
        if len(config.zooms) > 1:
            stride = math.prod(config.stem_strides)
            for depth, layers in enumerate(config.modules):
                stride *= math.prod(layer.stride for layer in layers)
                sides = (max(round(x * config.zooms[-1]), 1) for x in images.shape[1:3])
                states[depth] = resize(states[depth], *(math.ceil(x / stride) for x in sides))
        return carry, (*prediction, tuple(states))


class FeedbackNetwork(nn.Module):
    """Figure 2 of the paper. Its input is float maps [N, H, W, C], such as scaled images.

    Attributes:
      classes: The last axis of the logits.
      per_pixel: Keep the maps in the place of pooling them, and give logits at the input's size.
      cell: A `Cell` of your own, in the place of the architecture's.
    """

    architecture: Architecture
    classes: int
    per_pixel: bool = False
    cell: Cell | Update | None = None

    @nn.nowrap
    def steps(self, kind: type[FeedbackClassifier] = FeedbackClassifier) -> FeedbackClassifier:
        """The same network in the step protocol. It takes the same variables."""
        config: NetworkConfig = self.architecture
        require(config.network == "feedback", f"A FeedbackNetwork cannot be a {config.network}.")
        require(
            config.same_input or not self.per_pixel,
            "Views and zooms would move the maps, so they cannot go with per_pixel.",
        )
        if self.cell is not None:
            config = PartsConfig(**vars(config), own_cell=as_cell(self.cell))
        return kind(config, self.classes, self.per_pixel)

    def setup(self) -> None:
        self.network = self.steps(_WithStates)
        nn.share_scope(
            self, self.network
        )  # So that it takes a saved model's variables as they are.

    def __call__(
        self,
        images: jax.Array,
        train: bool = False,
        iterations: int | None = None,
        carry: NetworkCarry | None = None,
    ) -> FeedbackOutputs:
        """Runs some iterations, by default as many as were trained, from any `carry`."""
        iterations = self.architecture.iterations if iterations is None else iterations
        require(iterations >= 1, f"iterations must be at least 1, not {iterations}.")
        require(images.ndim == 4, f"The input must be [N, H, W, C], not {list(images.shape)}.")
        start, done, before = 0, jnp.int32(0), None
        if carry is not None:
            start, done = carry.zooms_passed, carry.iteration
            before = FeedbackCarry(carry.modules, image_terms=None)
        every = range(start, start + iterations)
        after, outputs = self.network.unroll(images, train, every, before, done - start)
        zooms_passed = min(every.stop, self.network.repeats_from)
        logits, features, states = outputs
        carry = NetworkCarry(after.modules, done + iterations, zooms_passed)  # type: ignore[call-arg]
        return FeedbackOutputs(logits, features, states, carry)
