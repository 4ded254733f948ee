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
_UPDATES = 64  # An optimiser that accumulates gradients must reach an update.


def pattern(like: Any) -> Any:
    """Arrays of these shapes, each unlike the others. Floats from 0 to 1 suit most losses."""
    leaves, structure = jax.tree.flatten(like)
    arrays = []
    for number, leaf in enumerate(leaves, 1):
        waves = 0.5 + 0.4 / number * jnp.sin(jnp.arange(leaf.size) % 1000.0)
        arrays.append(waves.reshape(leaf.shape).astype(leaf.dtype))
    return jax.tree.unflatten(structure, arrays)


def probe_loss(loss: Loss, outputs: Any, targets: Any, iterations: int) -> list[float]:
    """Its value and the size of its gradient at each iteration, for fixed outputs of this shape."""

    def scalar(outputs: Any, targets: Any, iteration: int) -> jax.Array:
        value = loss(outputs, targets, iteration)
        shapes = jax.tree.map(lambda x: list(jnp.shape(x)), value)
        require(shapes == [], f"The loss must return one scalar, such as a mean, not {shapes}.")
        return jnp.float32(value)

    def values(targets: Any) -> list[jax.Array]:
        found, with_gradient = [], jax.value_and_grad(scalar, allow_int=True)
        for iteration in range(iterations):
            value, grads = with_gradient(pattern(outputs), targets, iteration)
            floats = [x for x in jax.tree.leaves(grads) if x.dtype != jax.dtypes.float0]
            found += [value, optax.tree.norm(floats)]
        return found

    with jax.default_matmul_precision("highest"):
        return [float(x) for x in runtime.jit_once(values)(targets)]


def probe_optimizer(optimizer: Any, params: Any, steps: int) -> list[float]:
    """The size of some of its updates, from the run's start to its end, for fixed gradients."""
    require(
        hasattr(optimizer, "init") and hasattr(optimizer, "update"),
        f"optimizer must be one of optax's, such as optax.adam(1e-3), not {optimizer!r}.",
    )
    optimizer = optax.with_extra_args_support(optimizer)

    def step(state: Any, count_and_scale: tuple[Any, Any]) -> tuple[Any, jax.Array]:
        count, scale = count_and_scale

        def objective(weights: Any) -> jax.Array:
            return scale * optax.tree.sum(jax.tree.map(lambda x: jnp.square(x - 0.3), weights))

        def with_count(path: Any, x: jax.Array) -> jax.Array:
            is_count = jax.tree_util.keystr(path).endswith(".count")  # A schedule reads it.
            return jnp.full_like(x, count) if is_count else x

        weights = pattern(params)
        value, grads = jax.value_and_grad(objective)(weights)
        state = jax.tree.map_with_path(with_count, state)
        updates, state = optimizer.update(
            grads, state, weights, value=value, grad=grads, value_fn=objective
        )
        return state, optax.tree.norm(updates)

    # Counts close together at the start show a warm-up, and gradients of many sizes show clipping.
    counts = ((steps - 1) * np.linspace(0, 1, _UPDATES) ** 2).astype(np.int32)
    scales = 10 ** (np.arange(_UPDATES, dtype=np.float32) % 5 - 3)
    counts[0], scales[0] = steps // 2, 0  # With no gradient, only weight decay moves the weights.

    def sizes() -> jax.Array:
        return jax.lax.scan(step, optimizer.init(pattern(params)), (counts, scales))[1]

    with jax.default_matmul_precision("highest"):
        return runtime.jit_once(sizes)().tolist()


def changed_probes(old: Mapping[str, list[float]], new: Mapping[str, list[float]]) -> list[str]:
    """The names of those that differ, or that only one has."""

    def same(name: str) -> bool:
        before, now = old.get(name, []), new.get(name, [])
        return len(before) == len(now) and np.allclose(before, now, _TOLERANCE, 0, equal_nan=True)

    return [name for name in {**old, **new} if not same(name)]
