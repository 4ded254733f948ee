"""Column addition, in place. A sum's digits replace those of the first operand.

Each network sees only the cells at the pointers and the carry. So `mova` and `movb` have the
sorter's 2 inputs, `add` has 242 and the controller 968, and the proof can try them all.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fbjax.modular.pointer import Perceptron, pointer_operator
from fbjax.modular.problem import LearnedController, LearnedOperator, Problem

MOVA, MOVB, ADD, EOP = range(4)
ACTIONS, DIGITS, BLANK = 4, 10, -1


class Column(NamedTuple):
    """The digits under the pointers, or -1 for a blank, and the carry."""

    upper: jax.Array
    lower: jax.Array
    carry: jax.Array

    def encode(self) -> jax.Array:
        """[..., 23]: each digit or blank as one-hot, then the carry."""
        upper, lower = (jax.nn.one_hot(x + 1, DIGITS + 1) for x in (self.upper, self.lower))
        return jnp.concatenate([upper, lower, jnp.asarray(self.carry)[..., None]], axis=-1)

    def total(self) -> jax.Array:
        """[..., 2]: the digit to write, and the next carry."""
        total = jnp.maximum(self.upper, 0) + jnp.maximum(self.lower, 0) + self.carry
        return jnp.stack([total % DIGITS, total // DIGITS], axis=-1)


class Board(NamedTuple):
    """Two numbers, one above the other.

    Attributes:
      upper, lower: [room + 2], units first. The first blank is a row's last cell, where its
        pointer stays.
      a, b: The pointers into `upper` and `lower`.
    """

    upper: jax.Array
    lower: jax.Array
    a: jax.Array
    b: jax.Array
    carry: jax.Array

    @classmethod
    def of(cls, upper: jax.Array, lower: jax.Array) -> "Board":
        """The board at the start."""
        return cls(upper, lower, jnp.int32(0), jnp.int32(0), jnp.int32(0))

    def column(self) -> Column:
        """All that the networks see."""
        return Column(self.upper[self.a], self.lower[self.b], self.carry)

    def write(self, total: jax.Array) -> "Board":
        """Writes a digit under A, and keeps a carry."""
        return self._replace(upper=self.upper.at[self.a].set(total[0]), carry=total[1])

    def show(self) -> dict[str, jax.Array]:
        """The columns of a trace."""
        names = ("Upper, units first", "Lower", "A", "B", "Carry")
        return dict(zip(names, self, strict=True))


def next_action(column: Column, previous: jax.Array) -> jax.Array:
    """The reference: add, move both pointers, and stop when nothing is left to add."""
    done = (column.lower == BLANK) & (column.carry == 0)
    return jnp.select([previous == ADD, previous == MOVA, done], [MOVA, MOVB, EOP], ADD)


def most_steps(length: int) -> int:
    """Three for each column and for a last carry, and `EOP`."""
    return 3 * (length + 1) + 1


def _sample(key: jax.Array, length: jax.Array, room: int) -> Board:
    """One row has `length` digits, and the other up to as many."""
    digits_key, length_key, order_key = jax.random.split(key, 3)
    lengths = jnp.stack([length, jax.random.randint(length_key, (), 1, length + 1)])
    used = jnp.arange(room + 2) < jax.random.permutation(order_key, lengths)[:, None]
    rows = jnp.where(used, jax.random.randint(digits_key, used.shape, 0, DIGITS), BLANK)
    return Board.of(*rows)


def _sample_midway(key: jax.Array, length: jax.Array, room: int) -> Board:
    """With each pointer anywhere in its row, and any carry."""
    board_key, state_key = jax.random.split(key)
    upper, lower, *_ = _sample(board_key, length, room)
    choices = jnp.array([(upper != BLANK).sum() + 1, (lower != BLANK).sum() + 1, 2])
    return Board(upper, lower, *jax.random.randint(state_key, (3,), 0, choices))


def _is_sum(first: Board, last: Board) -> jax.Array:
    def column(carry: jax.Array, digits: tuple) -> tuple[jax.Array, jax.Array]:
        digit, carry = Column(digits[0], digits[1], carry).total()
        return carry, digit

    _, wanted = jax.lax.scan(column, first.carry, (first.upper, first.lower))
    return (last.upper.clip(0) == wanted).all()


class ControllerNetwork(nn.Module):
    """The logits of the next action, from the column and the previous action."""

    @nn.compact
    def __call__(self, column: Column, previous: jax.Array) -> jax.Array:
        x = jnp.concatenate([column.encode(), jax.nn.one_hot(previous, ACTIONS)])
        return Perceptron((ACTIONS,), name="policy")(x)


def _every_column(*more: int) -> tuple[Column, Any]:
    upper, lower, carry, *rest = (x.ravel() for x in np.indices((DIGITS + 1, DIGITS + 1, 2, *more)))
    return Column(upper - 1, lower - 1, carry), rest


def _add() -> LearnedOperator:
    def labelled(column: Column) -> Any:
        return column.encode(), column.total()

    return LearnedOperator(
        network=Perceptron((2, DIGITS)),
        examples=lambda *draw: labelled(_sample_midway(*draw).column()),
        select=lambda board: board.column().encode(),
        update=lambda board, total: board.write(total.argmax(-1)),
        cases=labelled(_every_column()[0]),
        exact=lambda board: board.write(board.column().total()),
    )


def _controller() -> LearnedController:
    def labelled(column: Column, previous: Any) -> Any:
        return (column, previous), next_action(column, previous)

    def example(key: jax.Array, length: jax.Array, room: int) -> Any:
        board_key, action_key = jax.random.split(key)
        column = _sample_midway(board_key, length, room).column()
        return labelled(column, jax.random.randint(action_key, (), 0, ACTIONS))

    columns, (previous,) = _every_column(ACTIONS)
    cases = labelled(columns, previous)
    return LearnedController(
        network=ControllerNetwork(), digest=Board.column, examples=example, cases=cases
    )


def _pointer(pointer: str, row: str) -> LearnedOperator:
    return pointer_operator(
        is_last=lambda board: getattr(board.column(), row) == BLANK,
        shift=lambda board, by: board._replace(**{pointer: getattr(board, pointer) + by}),
        sample=_sample_midway,
    )


def addition_problem(model: Any) -> Problem:
    """What `train_agent` needs to teach addition."""
    return Problem(
        operators={"mova": _pointer("a", "upper"), "movb": _pointer("b", "lower"), "add": _add()},
        controller=_controller(),
        sample=_sample,
        step_limit=most_steps,
        solved=_is_sum,
        reference=lambda board, previous: next_action(board.column(), previous),
        show=Board.show,
        model=model,
    )
