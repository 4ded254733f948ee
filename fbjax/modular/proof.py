"""Checks a module on every input that it can ever be given.

If every module gives the reference's output in every case, each step of the agent is the
reference's. By induction it follows the reference on a problem of any length.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from fbjax.modular.losses import NEAR

# A logit must clear the others by this much, so that no device's rounding can change a decision.
_MARGIN = 0.5


def _clear(logits: jax.Array, targets: jax.Array, output: str) -> jax.Array:
    if output == "class":
        right = jax.nn.one_hot(targets, logits.shape[-1], dtype=bool)
        others = logits.max(-1, where=~right, initial=-jnp.inf)
        return logits.sum(-1, where=right) - others > _MARGIN
    if output == "bits":
        return logits * (2.0 * targets - 1) > _MARGIN
    return abs(logits - targets) <= NEAR


@functools.partial(jax.jit, static_argnums=0)
def count_mistakes(module: Any, params: Any) -> jax.Array:
    """How many of its `cases` a learned operator or controller gets wrong."""

    def right(selected: Any, target: jax.Array) -> jax.Array:
        return _clear(module.logits(params, selected), target, module.output).all()

    return (~jax.vmap(right)(*module.cases)).sum()
