"""The step protocol: all that training, prediction, cost counts and export ask of a network.

    carry, logits = network(carry, images, iteration, train)

`carry` is None at first, and then what the last step returned: any pytree, batch axis first.
`images` is float32 [N, H, W, 3], centred and scaled. `iteration` is a Python int from 0.
"""

import functools
from typing import Any, NamedTuple, Self

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from fbjax.errors import SettingsError
from fbjax.layers.batch_norm import Iteration

Carry = Any
Variables = dict[str, Any]

# An unrolled scan saves copying every activation in and out of a stack, but compiles slower.
_UNROLL_UP_TO = 4


class Prediction(NamedTuple):
    """Logits [..., N, classes], and the pooled features [..., N, channels] behind them."""

    logits: jax.Array
    features: jax.Array


class StepNetwork(nn.Module):
    """The base of every family. One must give the first three members, and may give the rest."""

    @property
    def iterations(self) -> int:
        """How many predictions the network makes for an image."""
        raise NotImplementedError

    def step(
        self, carry: Carry, images: jax.Array, iteration: Iteration, train: bool
    ) -> tuple[Carry, Prediction]:
        """One iteration, with the features that the report draws."""
        raise NotImplementedError

    @property
    def description(self) -> dict[str, Any]:
        """What a saved model records of it: its `kind`, and what that needs to rebuild it."""
        raise NotImplementedError

    @property
    def repeats_from(self) -> int | None:
        """The iteration from which every step is one computation, or None if there is none.

        From there on, `iteration` may be a traced array. So those steps are scanned in training,
        compiled once for prediction, and can go on past `iterations`.
        """
        return None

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
    def remat(self) -> bool:
        """Whether to recompute each iteration in the backward pass."""
        return False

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

    @property
    def knows_unknown(self) -> bool:
        """Whether `familiarity` tells anything."""
        return False

    def familiarity(self, features: jax.Array, iteration: Iteration) -> jax.Array:
        """[N], the share of the images of known classes that look stranger than each of these."""
        return jnp.ones(len(features))

    def with_precision(self, precision: str) -> Self:
        """The same network, with its products in 'float32' or 'bfloat16'."""
        raise SettingsError("A network of your own sets its precision itself.")

    def with_mirrored_outputs(self, mirrored: tuple[int, ...]) -> Self:
        """The same network, told that output i becomes `mirrored[i]` in a mirror image."""
        return self

    def for_prediction(self, variables: Variables) -> Variables:
        """The variables in the form in which they are used, so that no step need convert them."""
        return variables

    def for_export(self) -> Self:
        """The same network in float32 and plain operations, for another runtime to optimise."""
        return self

    def __call__(
        self, carry: Carry, images: jax.Array, iteration: Iteration, train: bool
    ) -> tuple[Carry, jax.Array]:
        """The protocol."""
        carry, prediction = self.step(carry, images, iteration, train)
        return carry, prediction.logits

    def look(
        self, carry: Carry, images: jax.Array, iteration: Iteration
    ) -> tuple[Carry, jax.Array, jax.Array]:
        """A step as after training: the next carry, the probabilities and the familiarity."""
        carry, (logits, features) = self.step(carry, images, iteration, False)
        return carry, jax.nn.softmax(logits), self.familiarity(features, iteration)

    def unroll(self, images: jax.Array, train: bool, iterations: range) -> Prediction:
        """Runs these iterations from an empty carry, and stacks their predictions."""
        chex.assert_rank(images, 4)
        initializing, repeats_from = self.is_initializing(), self.repeats_from

        def step(module: Self, carry: Carry, iteration: Iteration) -> tuple[Carry, Prediction]:
            def call(module: Self, carry: Carry) -> tuple[Carry, Prediction]:
                return module.step(carry, images, iteration, train)

            recompute = self.remat and train and not initializing
            return (nn.remat(call) if recompute else call)(module, carry)

        carry, predictions = None, []
        unscanned = [t for t in iterations if repeats_from is None or t < repeats_from]
        scanned = iterations[len(unscanned) :]
        for iteration in unscanned:
            carry, prediction = step(self, carry, iteration)
            predictions.append(jax.tree.map(lambda x: x[None], prediction))
        if initializing and repeats_from is not None:
            step(self, carry, repeats_from)  # Creates its variables, which a scan cannot.
            predictions += predictions[-1:] * len(scanned)
        elif scanned:
            _, later = nn.scan(
                step,
                variable_broadcast="params" if train else True,
                variable_carry="batch_stats" if train else False,
                check_constancy_invariants=False,
                unroll=len(scanned) if len(iterations) <= _UNROLL_UP_TO else 1,
            )(self, carry, jnp.arange(scanned.start, scanned.stop))
            predictions.append(later)
        return jax.tree.map(lambda *each: jnp.concatenate(each), *predictions)


def initial_variables(network: StepNetwork, image_size: int, key: jax.Array) -> Variables:
    """The variables of every iteration, before training."""
    images, every = jnp.zeros((1, image_size, image_size, 3)), range(network.iterations)
    rngs = {"params": key, "dropout": jax.random.fold_in(key, 1)}
    return dict(network.init(rngs, images, True, every, method="unroll"))


def variable_shapes(network: StepNetwork, image_size: int) -> Variables:
    """The shapes of the variables, found without computing them."""
    initialize = functools.partial(initial_variables, network, image_size)
    return jax.eval_shape(initialize, jax.random.key(0))


def predict(network: StepNetwork, variables: Variables, images: jax.Array) -> Prediction:
    """Every iteration's prediction, stacked, as after training."""
    every = range(network.iterations)
    return network.apply(variables, images, False, every, method="unroll")  # type: ignore[return-value]


def predict_step(
    network: StepNetwork,
    variables: Variables,
    carry: Carry,
    images: jax.Array,
    iteration: Iteration,
) -> Any:
    """`StepNetwork.look`, with these variables."""
    return network.apply(variables, carry, images, iteration, method="look")


def distinct_steps(network: StepNetwork) -> int:
    """How many different computations the steps are. The last serves any later iteration."""
    return network.iterations if network.repeats_from is None else network.repeats_from + 1
