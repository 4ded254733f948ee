"""A few numbers that stand for a user's loss or optimiser, so that a run notices when one changes.

A run's folder holds no code. Without these, an edited script would get its old model back.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fbjax.system import runtime
from fbjax.system.errors import require
from fbjax.training.update import Loss

_TOLERANCE = 1e-3  # Another device or release of JAX rounds differently.


def _pattern(like: Any) -> Any:
    """Arrays of these shapes. The floats are between 0 and 1, which suits most losses."""

    def one(x: Any) -> jax.Array:
        waves = 0.5 + 0.4 * jnp.sin(jnp.arange(x.size) % 1000.0)
        return waves.reshape(x.shape).astype(x.dtype)

    return jax.tree.map(one, like)


def probe_loss(loss: Loss, outputs: Any, targets: Any, iterations: int) -> list[float]:
    """Its value at each iteration, for fixed outputs with the shapes of one iteration's."""

    def values(targets: Any) -> list[jax.Array]:
        found = [loss(_pattern(outputs), targets, t) for t in range(iterations)]
        for value in found:
            shapes = jax.tree.map(lambda x: list(jnp.shape(x)), value)
            require(shapes == [], f"The loss must return one scalar, such as a mean, not {shapes}.")
        return found

    with jax.default_matmul_precision("highest"):
        return [float(x) for x in runtime.jit_once(values)(targets)]


def probe_optimizer(optimizer: Any, params: Any, steps: int) -> list[float]:
    """The size of a few of its updates, from the run's start to its end, for fixed gradients."""
    require(
        hasattr(optimizer, "init") and hasattr(optimizer, "update"),
        f"optimizer must be one of optax's, such as optax.adam(1e-3), not {optimizer!r}.",
    )
    optimizer = optax.with_extra_args_support(optimizer)

    def objective(weights: Any) -> jax.Array:
        return optax.tree.sum(jax.tree.map(lambda x: jnp.square(x - 0.3), weights))

    def step(state: Any, count: jax.Array) -> tuple[Any, jax.Array]:
        def with_count(path: Any, x: jax.Array) -> jax.Array:
            is_count = jax.tree_util.keystr(path).endswith(".count")  # A schedule reads it.
            return jnp.full_like(x, count) if is_count else x

        weights = _pattern(params)
        value, grads = jax.value_and_grad(objective)(weights)
        state = jax.tree.map_with_path(with_count, state)
        updates, state = optimizer.update(
            grads, state, weights, value=value, grad=grads, value_fn=objective
        )
        return state, optax.tree.norm(updates)

    def sizes() -> jax.Array:
        counts = jnp.linspace(0, steps - 1, 8).astype(jnp.int32)
        return jax.lax.scan(step, optimizer.init(_pattern(params)), counts)[1]

    with jax.default_matmul_precision("highest"):
        return runtime.jit_once(sizes)().tolist()


def changed_probes(old: Mapping[str, list[float]], new: Mapping[str, list[float]]) -> list[str]:
    """The names of those that differ, or that only one has."""

    def same(name: str) -> bool:
        before, now = old.get(name, []), new.get(name, [])
        return len(before) == len(now) and np.allclose(before, now, _TOLERANCE, 0, equal_nan=True)

    return [name for name in {**old, **new} if not same(name)]
