"""The algorithm that the networks learn, as ordinary functions. It only ever labels and checks."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fbjax.modular.sorting.tape import Cells

MOVA, MOVB, RETB, SWAP, EOP = range(5)
ACTIONS = 5
GOALS = ("sort", "reverse")


def _right_of(cells: Cells, pointer: jax.Array) -> jax.Array:
    return jnp.where(cells.is_last(pointer), pointer, pointer + 1)


OPERATORS = {
    "mova": lambda cells: cells._replace(a=_right_of(cells, cells.a)),
    "movb": lambda cells: cells._replace(b=_right_of(cells, cells.b)),
    "retb": lambda cells: cells._replace(b=_right_of(cells, cells.a)),
    "swap": lambda cells: cells.write(cells.pointed()[::-1]),
}


class Observation(NamedTuple):
    """All that the algorithm needs to see: the digits under the pointers, and the flags."""

    under_a: jax.Array
    under_b: jax.Array
    a_is_last: jax.Array
    b_is_last: jax.Array

    @classmethod
    def of(cls, cells: Cells) -> "Observation":
        """Reads two cells and the two after them."""
        values, a, b = cells
        return cls(values[a], values[b], cells.is_last(a), cells.is_last(b))


def next_action(goal: str, observation: Observation, previous: jax.Array) -> jax.Array:
    """Selection sort: the first rule that applies. Swapping at every pair reverses instead."""
    swap = observation.under_a > observation.under_b if goal == "sort" else previous != SWAP
    rules = [observation.a_is_last, previous == MOVA, swap, ~observation.b_is_last]
    return jnp.select(rules, [EOP, RETB, SWAP, MOVB], MOVA)


def answer(goal: str, values: jax.Array) -> jax.Array:
    """What a list should become. Its nulls stay at the end."""
    keys = values if goal == "sort" else -jnp.arange(len(values))
    return values[jnp.lexsort((keys, values < 0))]


def is_answer(goal: str, first: jax.Array, last: jax.Array) -> jax.Array:
    """Whether `last` has the answer in the cells that `first` used."""
    return ((last == answer(goal, first)) | (first < 0)).all()


def most_steps(length: int) -> int:
    """The longest trace for a list of this length, its `EOP` included."""
    return max(length * length - 1, 1)
