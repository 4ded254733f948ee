"""The reward for sorting. It looks at the list, and knows nothing of the reference algorithm."""

import jax
import jax.numpy as jnp

from fbjax.modular.sorting.reference import EOP
from fbjax.modular.sorting.tape import Cells

_STEP_COST, _FINISH = 0.002, 1.0


def inversions(values: jax.Array) -> jax.Array:
    """How many pairs of digits are out of order."""
    return jnp.triu((values[:, None] > values) & (values >= 0)).sum()


def reward(before: Cells, action: jax.Array, after: Cells) -> jax.Array:
    """The fall in inversions over the list's length, less 0.002. Halting when sorted earns 1."""
    left = inversions(after.values)
    progress = (inversions(before.values) - left) / (before.values >= 0).sum()
    return progress - _STEP_COST + _FINISH * ((action == EOP) & (left == 0))
