"""Comparing two integers, from their first digits on.

The controller sees both signs, the digits at the pointers, whether those are the last, and its
previous action. So it has 4,000 inputs, and the proof can try them all.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fbjax.modular.agent import Operator
from fbjax.modular.pointer import Perceptron, pointer_operator
from fbjax.modular.problem import LearnedController, LearnedOperator, Problem

MOVA, MOVB, LESS, GREATER, EOP = range(5)
ACTIONS, DIGITS = 5, 10


class Pair(NamedTuple):
    """Two integers, one above the other.

    Attributes:
      upper, lower: [1 + room]. 1 if it is negative or else 0, then its digits, with leading zeros.
      a, b: The pointers into them. They start on one column, with only zeros before it.
      answer: -1, 0 or 1, as the upper is less than the lower, equal or greater.
    """

    upper: jax.Array
    lower: jax.Array
    a: jax.Array
    b: jax.Array
    answer: jax.Array

    @classmethod
    def of(cls, upper: Any, lower: Any, column: Any) -> "Pair":
        """The pair at the start."""
        return cls(upper, lower, jnp.int32(column), jnp.int32(column), jnp.int32(0))

    def observe(self) -> tuple[jax.Array, ...]:
        """All that the controller sees."""
        last = self.b == len(self.lower) - 1
        return self.upper[self.a], self.lower[self.b], self.upper[0], self.lower[0], last


def next_action(seen: tuple, previous: jax.Array) -> jax.Array:
    """The reference: move on while the digits are equal, and answer at the first that differ."""
    upper, lower, upper_negative, lower_negative, last = seen
    signs_differ = upper_negative != lower_negative
    less = jnp.where(signs_differ, upper_negative == 1, (upper < lower) != (upper_negative == 1))
    answered, differ = (previous == LESS) | (previous == GREATER), signs_differ | (upper != lower)
    return jnp.select(
        [answered, previous == MOVA, differ, last == 1],
        [EOP, MOVB, jnp.where(less, LESS, GREATER), EOP],
        MOVA,
    )


def most_steps(digits: int) -> int:
    """Two moves to each later column, the answer and `EOP`."""
    return 2 * digits


def values_of(rows: jax.Array) -> jax.Array:
    """The integers in rows of up to nine digits."""
    powers = 10 ** jnp.arange(rows.shape[-1] - 1)[::-1]
    return (1 - 2 * rows[..., 0]) * (rows[..., 1:] @ powers)


def _sample(key: jax.Array, length: jax.Array, room: int) -> Pair:
    """Most cells are the same in both, or few pairs would need more than a step."""
    cells_key, same_key = jax.random.split(key)
    column, first = jnp.arange(room + 1), room + 1 - length
    choices = jnp.where(column == 0, 2, jnp.where(column < first, 1, DIGITS))
    upper, lower = jax.random.randint(cells_key, (2, room + 1), 0, choices)
    same = jax.random.bernoulli(same_key, 0.5, upper.shape)
    return Pair.of(upper, jnp.where(same, upper, lower), first)


def _sample_midway(key: jax.Array, length: jax.Array, room: int) -> Pair:
    pair_key, column_key = jax.random.split(key)
    pair = _sample(pair_key, length, room)
    return Pair.of(*pair[:2], jax.random.randint(column_key, (), pair.a, room + 1))


def _is_answered(first: Pair, last: Pair) -> jax.Array:
    return last.answer == jnp.sign(values_of(first.upper) - values_of(first.lower))


class ControllerNetwork(nn.Module):
    """The logits of the next action."""

    @nn.compact
    def __call__(self, seen: tuple, previous: jax.Array) -> jax.Array:
        digits = jax.nn.one_hot(jnp.stack(seen[:2]), DIGITS).ravel()
        x = jnp.concatenate([digits, jnp.stack(seen[2:]), jax.nn.one_hot(previous, ACTIONS)])
        return Perceptron((ACTIONS,), name="policy")(x)


def _controller() -> LearnedController:
    def labelled(seen: tuple, previous: Any) -> Any:
        return (seen, previous), next_action(seen, previous)

    def example(key: jax.Array, length: jax.Array, room: int) -> Any:
        pair_key, action_key = jax.random.split(key)
        seen = _sample_midway(pair_key, length, room).observe()
        return labelled(seen, jax.random.randint(action_key, (), 0, ACTIONS))

    *seen, previous = np.indices((DIGITS, DIGITS, 2, 2, 2, ACTIONS)).reshape(6, -1)
    cases = labelled(tuple(seen), previous)
    return LearnedController(
        network=ControllerNetwork(), digest=Pair.observe, examples=example, cases=cases
    )


def _pointer(name: str) -> LearnedOperator:
    return pointer_operator(
        is_last=lambda pair: getattr(pair, name) == len(pair.upper) - 1,
        shift=lambda pair, by: pair._replace(**{name: getattr(pair, name) + by}),
        sample=_sample_midway,
    )


def comparing_problem(model: Any) -> Problem:
    """What `train_agent` needs to teach a comparer."""
    return Problem(
        operators={
            "mova": _pointer("a"),
            "movb": _pointer("b"),
            "less": Operator(lambda pair: pair._replace(answer=jnp.int32(-1))),
            "greater": Operator(lambda pair: pair._replace(answer=jnp.int32(1))),
        },
        controller=_controller(),
        sample=_sample,
        step_limit=most_steps,
        solved=_is_answered,
        reference=lambda pair, previous: next_action(pair.observe(), previous),
        show=lambda x: dict(zip(("Upper", "Lower", "A", "B", "Answer"), x, strict=True)),
        name="comparing",
        model=model,
    )
