"""A sorter that sees only the cells at its pointers, so that no part of it depends on length.

Every decision is a network's. The selective parts, written by hand, fetch the cells and round
what they write back, which keeps the tape discrete.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fbjax.modular.agent import Controller
from fbjax.modular.sorting import reference
from fbjax.modular.sorting.learned import LearnedOperator
from fbjax.modular.sorting.reference import ACTIONS, Observation
from fbjax.modular.sorting.tape import DIGITS, Tape

LONGEST = 2000
_UNITS = 64


class Perceptron(nn.Module):
    """One hidden layer, from any small array to logits of the given shape."""

    shape: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        hidden = nn.relu(nn.Dense(_UNITS, name="hidden")(x.ravel()))
        return nn.Dense(int(np.prod(self.shape)), name="output")(hidden).reshape(self.shape)


class ControllerNetwork(nn.Module):
    """The logits of the next action, from an observation and the previous action."""

    @nn.compact
    def __call__(self, observation: Observation, previous: jax.Array) -> jax.Array:
        digits = jax.nn.one_hot(jnp.stack(observation[:2]), DIGITS).ravel()
        x = jnp.concatenate([digits, jnp.stack(observation[2:]), jax.nn.one_hot(previous, ACTIONS)])
        return Perceptron((ACTIONS,), name="policy")(x)


CONTROLLER = ControllerNetwork()


def controller(params: Any) -> Controller:
    """The controller that these weights give. Its only memory is its previous action."""

    def policy(previous: jax.Array, observation: Observation) -> tuple[jax.Array, jax.Array]:
        logits: Any = CONTROLLER.apply({"params": params}, observation, previous)
        return logits.argmax().astype(jnp.int32), logits

    return Controller(policy, Observation.of, jnp.int32(reference.START))


def _around(pointer: jax.Array) -> jax.Array:
    """Three cells. Left of the first lies the last, which is null and never has a pointer."""
    return pointer.argmax() + jnp.arange(-1, 2)


def _pointer_operator(name: str, reads: str, writes: str) -> LearnedOperator:
    def select(tape: Tape) -> jax.Array:
        cells = _around(getattr(tape, reads))
        return jnp.append(getattr(tape, reads)[cells], tape.is_last(cells[1]))

    def update(tape: Tape, bits: jax.Array) -> Tape:
        pointer = jnp.zeros_like(tape.a).at[_around(getattr(tape, reads))].set(bits.round())
        return tape._replace(**{writes: pointer})

    def target(tape: Tape) -> jax.Array:
        return getattr(reference.OPERATORS[name](tape), writes)[_around(getattr(tape, reads))]

    return LearnedOperator(select, Perceptron((3,)), update, target, categorical=False)


def _pointed(tape: Tape) -> jax.Array:
    return jnp.stack([tape.a.argmax(), tape.b.argmax()])


def _write_digits(tape: Tape, digits: jax.Array) -> Tape:
    rounded = jax.nn.one_hot(digits.argmax(-1), DIGITS)
    return tape._replace(digits=tape.digits.at[_pointed(tape)].set(rounded))


OPERATORS = {
    "mova": _pointer_operator("mova", "a", "a"),
    "movb": _pointer_operator("movb", "b", "b"),
    "retb": _pointer_operator("retb", "a", "b"),
    "swap": LearnedOperator(
        select=lambda tape: tape.digits[_pointed(tape)],
        network=Perceptron((2, DIGITS)),
        update=_write_digits,
        target=lambda tape: reference.OPERATORS["swap"](tape).digits[_pointed(tape)],
        categorical=True,
    ),
}
