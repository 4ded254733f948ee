"""One gradient step of a step network: unroll it, take the loss, and apply the optimiser."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from fbjax.networks.protocol import StepNetwork, Variables

Metrics = dict[str, jax.Array]
# From one iteration's outputs, the targets and that iteration's number, to a scalar.
Loss = Callable[[Any, Any, int], jax.Array]
# From the stacked outputs, the targets and their iterations, to the loss and what to report of it.
StackedLoss = Callable[[Any, Any, range], tuple[jax.Array, Metrics]]


class TrainState(NamedTuple):
    """The network's variables, and the optimiser's state.

    Attributes:
      batch_stats: Empty for a network that has none.
      constants: Any other collections of variables, which training leaves as they are.
    """

    params: Any
    batch_stats: Any
    constants: Variables
    optimizer: optax.OptState

    @property
    def variables(self) -> Variables:
        """What `apply` takes."""
        statistics = {"batch_stats": self.batch_stats} if self.batch_stats else {}
        return {"params": self.params, **statistics, **self.constants}


def at_iteration(outputs: Any, index: int) -> Any:
    """One iteration's part of stacked outputs."""
    return jax.tree.map(lambda x: x[index], outputs)


def summed(loss: Loss) -> StackedLoss:
    """Eq. 4: the sum over the iterations. Their mean is what is reported."""

    def total(outputs: Any, targets: Any, iterations: range) -> tuple[jax.Array, Metrics]:
        each = [loss(at_iteration(outputs, i), targets, t) for i, t in enumerate(iterations)]
        losses = jnp.stack(each)
        return losses.sum(), {"loss": losses.mean()}

    return total


def trained_part(params: Any, trained_layers: Sequence[str]) -> Any:
    """These top-level parameters, or with none named, all."""
    return {name: params[name] for name in trained_layers or params}


def update(
    network: StepNetwork,
    loss: StackedLoss,
    optimizer: optax.GradientTransformation,
    state: TrainState,
    batch: tuple[Any, Any],
    key: jax.Array,
    iterations: range,
    trained_layers: Sequence[str] = (),
) -> tuple[TrainState, Metrics]:
    """Returns the next state, and the loss's metrics.

    Args:
      trained_layers: If any are named, the rest of the network is frozen, and runs as after
        training.
    """
    inputs, targets = batch
    dropout_key, other_key = jax.random.split(key)  # Other streams fall back on 'params'.

    def forward(trained: Any) -> tuple[jax.Array, Any]:
        (_, outputs), updated = network.apply(
            state._replace(params=state.params | trained).variables,
            inputs,
            not trained_layers,
            iterations,
            method="unroll",
            mutable="batch_stats",
            rngs={"dropout": dropout_key, "params": other_key},
        )
        value, metrics = loss(outputs, targets, iterations)
        return value, (updated, metrics)

    trained = trained_part(state.params, trained_layers)
    (value, (updated, metrics)), grads = jax.value_and_grad(forward, has_aux=True)(trained)
    # A line search, or a rate that falls on a plateau, needs more than the gradient.
    updates, optimizer_state = optax.with_extra_args_support(optimizer).update(
        grads, state.optimizer, trained, value=value, grad=grads, value_fn=lambda x: forward(x)[0]
    )
    params = state.params | optax.apply_updates(trained, updates)
    return state._replace(params=params, optimizer=optimizer_state, **updated), metrics
