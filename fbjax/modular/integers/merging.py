"""Merge sort, from the bottom up: each pass merges neighbouring runs into runs twice as long.

No operator but the comparer branches, so every decision is a network's. The controller sees the
comparer's answer and four flags, and learns from the reference's traces.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fbjax.modular.agent import Operator
from fbjax.modular.integers import comparing
from fbjax.modular.integers.comparing import Pair, values_of
from fbjax.modular.pointer import Perceptron
from fbjax.modular.problem import LearnedController, Problem
from fbjax.modular.trained import TrainedAgent
from fbjax.modular.whole_numbers import LONGEST

COMPARE, TAKE_A, TAKE_B, NEXT_RUNS, NEXT_PASS, EOP = range(6)
_NO_ANSWER = 2
_SMALL = 2  # Digits of a number in training.


class Runs(NamedTuple):
    """A list, part-way through a pass.

    Attributes:
      numbers: [room, 1 + digits], as the rows of a `Pair`. They never move.
      size, column: How many there are, and the column in which the longest begins.
      orders: [2, room], indices of `numbers`. A pass reads row `side`, and writes the other.
      start, width: The two runs that are being merged begin at `start` and `start + width`.
      a, b: The pointers into them.
      answer: The comparer's, until a pointer moves.
    """

    numbers: jax.Array
    size: jax.Array
    column: jax.Array
    orders: jax.Array
    side: jax.Array
    start: jax.Array
    width: jax.Array
    a: jax.Array
    b: jax.Array
    answer: jax.Array

    @classmethod
    def of(cls, numbers: Any, size: Any, column: Any) -> "Runs":
        """The list at the start."""
        orders = jnp.tile(jnp.arange(len(numbers)), (2, 1))
        registers = map(jnp.int32, (0, 0, 1, 0, 1, _NO_ANSWER))
        return cls(jnp.asarray(numbers), jnp.int32(size), jnp.int32(column), orders, *registers)

    @property
    def written(self) -> jax.Array:
        """How many numbers this pass has merged."""
        return self.a + self.b - self.start - self.width

    def observe(self) -> tuple[jax.Array, ...]:
        """The answer, whether each run is used up, and whether they are the first and the last."""
        middle, end = (jnp.minimum(self.start + x * self.width, self.size) for x in (1, 2))
        return self.answer, self.a >= middle, self.b >= end, self.start == 0, end == self.size

    def pair(self) -> Pair:
        """The numbers at the pointers."""
        rows = (self.numbers[self.orders[self.side, x]] for x in (self.a, self.b))
        return Pair.of(*rows, self.column)  # type: ignore[call-arg]

    def take(self, pointer: str) -> "Runs":
        """Copies the number at a pointer into the merged run, and moves that pointer on."""
        at = getattr(self, pointer)
        orders = self.orders.at[1 - self.side, self.written].set(self.orders[self.side, at])
        return self._replace(orders=orders, answer=jnp.int32(_NO_ANSWER), **{pointer: at + 1})

    def begin(self, start: Any, width: jax.Array) -> "Runs":
        """Puts the pointers on two other runs."""
        start = jnp.int32(start)
        return self._replace(start=start, width=width, a=start, b=start + width)


def next_action(seen: tuple) -> jax.Array:
    """The reference. Of two equal numbers it takes A's, so the sort is stable."""
    answer, a_done, b_done, first, last = (seen[0], *(x == 1 for x in seen[1:]))
    after_runs = jnp.where(last, jnp.where(first, EOP, NEXT_PASS), NEXT_RUNS)
    return jnp.select(
        [a_done & b_done, a_done, b_done, answer == _NO_ANSWER, answer == 1],
        [after_runs, TAKE_B, TAKE_A, COMPARE, TAKE_B],
        TAKE_A,
    )


def most_steps(size: int) -> int:
    """In each pass, a comparison and a copy for each number, or a step to the next runs."""
    return (2 * size + 1) * max(size - 1, 1).bit_length()


def _sample(key: jax.Array, length: jax.Array, room: int) -> Runs:
    values = jax.random.randint(key, (room, 1), -19, 20)  # So that some are equal.
    digits = abs(values) // 10 ** jnp.arange(_SMALL)[::-1] % 10
    return Runs.of(jnp.concatenate([values < 0, digits], axis=1), length, 1)


def _is_sorted(first: Runs, last: Runs) -> jax.Array:
    used = jnp.arange(len(first.numbers)) < first.size
    wanted = jnp.argsort(jnp.where(used, values_of(first.numbers), 10**_SMALL), stable=True)
    return (last.orders[1 - last.side] == wanted).all(where=used)


def _show(runs: Runs) -> dict[str, jax.Array]:
    read, written = values_of(runs.numbers)[jnp.roll(runs.orders, runs.side, axis=0)]
    return {"Read": read, "Written": written, "Run length": runs.width, "A": runs.a, "B": runs.b}


class ControllerNetwork(nn.Module):
    """The logits of the next action. It has no use for the previous one."""

    @nn.compact
    def __call__(self, seen: tuple, previous: jax.Array) -> jax.Array:
        x = jnp.concatenate([jax.nn.one_hot(seen[0] + 1, 4), jnp.stack(seen[1:])])
        return Perceptron((EOP + 1,), name="policy")(x)


def _cases() -> Any:
    """The 28 inputs. An answer follows `compare` alone, which follows no run that is used up."""
    every = np.indices((4, 2, 2, 2, 2)).reshape(5, -1)
    every[0] -= 1
    seen = tuple(every[:, (every[0] == _NO_ANSWER) | ~every[1:3].any(0)])
    return (seen, np.zeros_like(seen[0])), next_action(seen)


def merging_problem(comparer: TrainedAgent, model: Any) -> Problem:
    """What `train_agent` needs to teach a sorter over this comparer."""
    compare = comparer.as_operator(
        comparing.most_steps(LONGEST), Runs.pair, lambda x, pair: x._replace(answer=pair.answer)
    )
    return Problem(
        operators={
            "compare": compare,
            "take_a": Operator(lambda x: x.take("a")),
            "take_b": Operator(lambda x: x.take("b")),
            "next_runs": Operator(lambda x: x.begin(x.start + 2 * x.width, x.width)),
            "next_pass": Operator(lambda x: x.begin(0, 2 * x.width)._replace(side=1 - x.side)),
        },
        controller=LearnedController(
            network=ControllerNetwork(), digest=Runs.observe, cases=_cases()
        ),
        sample=_sample,
        step_limit=most_steps,
        solved=_is_sorted,
        reference=lambda runs, previous: next_action(runs.observe()),
        show=_show,
        name="merging",
        model=model,
    )
