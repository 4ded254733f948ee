"""Checks a local sorter on every input that its networks can ever be given.

Suppose a tape is discrete, with each pointer on one digit. A pointer network then sees one of 2
inputs, `swap` one of 100, and the controller one of 2,000. If each output is the reference's, the
step taken is the reference's, and its tape is of that kind again. By induction the agent follows
the reference algorithm on a list of any length.
"""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fbjax.modular.sorting import local, reference
from fbjax.modular.sorting.tape import DIGITS, Tape

# A logit must clear the others by this much, so that no device's rounding can change a decision.
_MARGIN = 0.5


def _clear(logits: jax.Array, target: jax.Array, categorical: bool) -> jax.Array:
    if not categorical:
        return (logits * (2 * target - 1) > _MARGIN).all()
    others = jnp.where(target == 1, -jnp.inf, logits).max(-1)
    return ((logits * target).sum(-1) - others > _MARGIN).all()


def _operator_inputs(name: str) -> Tape:
    if name == "swap":
        pairs = np.indices((DIGITS, DIGITS)).reshape(2, -1).T
        return jax.vmap(Tape.of)(np.pad(pairs, [(0, 0), (0, 1)], constant_values=-1))
    return jax.vmap(lambda cell: Tape.of(jnp.array([0, 0, -1]), cell, cell))(jnp.arange(2))


@functools.partial(jax.jit, static_argnums=1)
def count_mistakes(params: Mapping[str, Any], goal: str) -> dict[str, jax.Array]:
    """For each module, how many of its possible inputs it gets wrong. All zeros is the proof."""
    mistakes = {}
    for name, operator in local.OPERATORS.items():
        tapes = _operator_inputs(name)
        selected = jax.vmap(operator.select)(tapes)
        logits = jax.vmap(functools.partial(operator.logits, params[name]))(selected)
        check = functools.partial(_clear, categorical=operator.categorical)
        mistakes[name] = (~jax.vmap(check)(logits, jax.vmap(operator.target)(tapes))).sum()

    def decides(under_a: Any, under_b: Any, a_last: Any, b_last: Any, previous: Any) -> jax.Array:
        observation = reference.Observation(under_a, under_b, a_last == 1, b_last == 1)
        _, logits = local.controller(params["controller"]).policy(previous, observation)
        action = reference.next_action(goal, observation, previous)
        return _clear(logits, jax.nn.one_hot(action, reference.ACTIONS), categorical=True)

    inputs = np.indices((DIGITS, DIGITS, 2, 2, reference.ACTIONS)).reshape(5, -1)
    return mistakes | {"controller": (~jax.vmap(decides)(*inputs)).sum()}
