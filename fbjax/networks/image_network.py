"""A step network for square RGB images, with what saving, early exit and export ask of it.

Its `images` are float32 [N, H, W, 3], centred and scaled.
"""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from fbjax.networks import protocol
from fbjax.networks.layers.batch_norm import Iteration
from fbjax.networks.protocol import Carry, StepNetwork, Variables
from fbjax.system.errors import SettingsError


class Prediction(NamedTuple):
    """Logits [..., N, classes], and the pooled features [..., N, channels] behind them."""

    logits: jax.Array
    features: jax.Array


class ImageNetwork(StepNetwork):
    """The base of every family. Its `step` gives a `Prediction`, and it needs a `description`."""

    @property
    def description(self) -> dict[str, Any]:
        """What a saved model records of it: its `kind`, and what that needs to rebuild it."""
        raise NotImplementedError

    @property
    def standalone_iterations(self) -> int:
        """How many of the first iterations can each be trained alone, from an empty carry."""
        return 0

    @property
    def has_state(self) -> bool:
        """Whether the carry is a memory of earlier iterations, and not the next layer's input."""
        return self.iterations > 1

    @property
    def same_input(self) -> bool | None:
        """Whether all iterations see one image alike. None if any may refuse an empty carry."""
        return None

    def follows(self, iteration: int) -> bool:
        """Whether this step needs the carry of the one before. If not, that can be left out."""
        return iteration > 0

    @property
    def auxiliary_heads(self) -> tuple[str, ...]:
        """The top-level parameters that serve early predictions alone."""
        return ()

    @property
    def depths(self) -> dict[str, list[int]]:
        """Each prediction's 'virtual_depth' and 'graph_depth', or its image's 'sizes', if known."""
        return {}

    @property
    def identity(self) -> str | None:
        """Equal for networks that compute alike. None if that depends on code outside fbjax."""
        return None

    @property
    def convolutional(self) -> bool:
        """Whether it may have convolutions, which XLA compiles best with other options."""
        return True

    def with_precision(self, precision: str) -> Self:
        """The same network, with its products in 'float32' or 'bfloat16'."""
        raise SettingsError("A network of your own sets its precision itself.")

    def for_prediction(self, variables: Variables) -> Variables:
        """The variables in the form in which they are used, so that no step need convert them."""
        return variables

    def for_export(self) -> Self:
        """The same network in float32 and plain operations, for another runtime to optimise."""
        return self

    def __call__(
        self, carry: Carry, images: jax.Array, iteration: Iteration, train: bool
    ) -> tuple[Carry, jax.Array]:
        """A step that gives the logits alone, as a user's own classifier does."""
        carry, prediction = self.step(carry, images, iteration, train)
        return carry, prediction.logits

    def look(
        self, carry: Carry, images: jax.Array, iteration: Iteration
    ) -> tuple[Carry, jax.Array, jax.Array]:
        """A step as after training: the next carry, and the arrays of a `StepOutput`."""
        carry, logits = self(carry, images, iteration, False)
        return carry, jax.nn.softmax(logits), jnp.ones(len(logits))


def initial_variables(network: StepNetwork, image_size: int, key: jax.Array) -> Variables:
    """The variables of every iteration, before training."""
    return protocol.initialize(network, jnp.zeros((1, image_size, image_size, 3)), key)


def variable_shapes(network: StepNetwork, image_size: int) -> Variables:
    """The shapes of the variables, found without computing them."""
    initialize = functools.partial(initial_variables, network, image_size)
    return jax.eval_shape(initialize, jax.random.key(0))


def predict_step(
    network: ImageNetwork,
    variables: Variables,
    carry: Carry,
    images: jax.Array,
    iteration: Iteration,
) -> Any:
    """`ImageNetwork.look`, with these variables."""
    return network.apply(variables, carry, images, iteration, method="look")


def distinct_steps(network: ImageNetwork) -> int:
    """How many different computations the steps are. The last serves any later iteration."""
    return network.iterations if network.repeats_from is None else network.repeats_from + 1
