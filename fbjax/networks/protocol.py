"""The step protocol: all that training asks of a network.

    carry, outputs = network(carry, inputs, iteration, train)

`carry` is None at first, and then what the last step returned. `iteration` counts from 0. The
inputs, the outputs and the carry are any pytrees of arrays, with the batch as their first axis.
"""

from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from fbjax.networks.layers.batch_norm import Iteration
from fbjax.system.errors import SettingsError

Carry = Any
Variables = dict[str, Any]

# An unrolled scan saves copying every activation in and out of a stack, but compiles slower.
_UNROLL_UP_TO = 4


class StepNetwork(nn.Module):
    """A network that answers after every step. It must give `iterations` and `step`."""

    @property
    def iterations(self) -> int:
        """How many steps it takes in training."""
        raise NotImplementedError

    def step(
        self, carry: Carry, inputs: Any, iteration: Iteration, train: bool
    ) -> tuple[Carry, Any]:
        """One iteration."""
        raise NotImplementedError

    @property
    def repeats_from(self) -> int | None:
        """The iteration from which every step is one computation, or None if there is none.

        From there on, `iteration` may be a traced array. So those steps are scanned in training,
        compiled once for prediction, and can go on past `iterations`.
        """
        return None

    @property
    def remat(self) -> bool:
        """Whether to recompute each iteration in the backward pass."""
        return False

    def unroll(
        self,
        inputs: Any,
        train: bool,
        iterations: range,
        carry: Carry = None,
        offset: Iteration = 0,
    ) -> tuple[Carry, Any]:
        """Runs these iterations. Returns the last carry, and the outputs stacked by iteration.

        Args:
          offset: Added to the iterations from `repeats_from` on. It may be traced.
        """
        initializing, repeats_from = self.is_initializing(), self.repeats_from

        def step(module: Self, carry: Carry, iteration: Iteration) -> tuple[Carry, Any]:
            def call(module: Self, carry: Carry) -> tuple[Carry, Any]:
                return module.step(carry, inputs, iteration, train)

            recompute = self.remat and train and not initializing
            return (nn.remat(call) if recompute else call)(module, carry)

        # The first step may change the structure of the carry, so it is never scanned.
        first_scanned = iterations.stop if repeats_from is None else repeats_from
        first_scanned = min(max(first_scanned, iterations.start + 1), iterations.stop)
        stacks = []
        for iteration in range(iterations.start, first_scanned):
            repeats = repeats_from is not None and iteration >= repeats_from
            carry, outputs = step(self, carry, iteration + offset if repeats else iteration)
            stacks.append(jax.tree.map(lambda x: x[None], outputs))
        scanned = range(first_scanned, iterations.stop)
        if initializing and repeats_from is not None:
            step(self, carry, repeats_from)  # Creates its variables, which a scan cannot.
            stacks += stacks[-1:] * len(scanned)
        elif scanned:
            carry, later = nn.scan(
                step,
                variable_broadcast="params" if train else True,
                variable_carry="batch_stats" if train else False,
                check_constancy_invariants=False,
                unroll=len(scanned) if len(iterations) <= _UNROLL_UP_TO else 1,
            )(self, carry, jnp.arange(scanned.start, scanned.stop) + offset)
            stacks.append(later)
        shapes = [jax.tree.map(lambda x: list(x.shape[1:]), stack) for stack in stacks]
        if any(shape != shapes[0] for shape in shapes):
            raise SettingsError(f"The outputs must have one shape at every iteration: {shapes}.")
        return carry, jax.tree.map(lambda *each: jnp.concatenate(each), *stacks)


def initialize(network: StepNetwork, inputs: Any, key: jax.Array) -> Variables:
    """The variables of every iteration, before training."""
    rngs = {"params": key, "dropout": jax.random.fold_in(key, 1)}
    return dict(network.init(rngs, inputs, True, range(network.iterations), method="unroll"))


def predict(
    network: StepNetwork, variables: Variables, inputs: Any, iterations: int | None = None
) -> Any:
    """Every iteration's outputs, stacked, as after training."""
    every = range(iterations or network.iterations)
    return network.apply(variables, inputs, False, every, method="unroll")[1]
