"""A trained modular agent that adds whole numbers."""

import numbers
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fbjax.errors import DataError, require
from fbjax.forks import require_unforked
from fbjax.modular.addition.problem import BLANK, Board, addition_problem, most_steps
from fbjax.modular.agent import everything, record_one
from fbjax.modular.trained import TrainedAgent
from fbjax.storage.bundles import Bundle

LONGEST = 4000  # Python will not print an int of over 4,300 digits.
_LONGEST_TRACE = 100


class Move(NamedTuple):
    """An action, and the upper number, the pointers and the carry after it. Column 0 is units."""

    action: str
    number: int
    a: int
    b: int
    carry: int


def _digits(value: Any, longest: int) -> list[int]:
    if isinstance(value, np.ndarray | jax.Array) and not value.shape:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise DataError(f"An adder takes whole numbers, not {value!r:.40}.")
    if value < 0:
        raise DataError("An adder takes no negative numbers.")
    if int(value) >= 10**longest:
        raise DataError(f"The limit here is {longest:,} digits, and a number has more.")
    return [int(digit) for digit in reversed(str(int(value)))]


def _start(operands: tuple[int, int], longest: int) -> tuple[Board, int]:
    """The first board, and the step limit."""
    require_unforked()
    rows = [_digits(operand, longest) for operand in operands]
    room = 1 << max(*map(len, rows), 7).bit_length()  # Padding saves compiling.
    upper, lower = (jnp.array(row + [BLANK] * (room + 2 - len(row))) for row in rows)
    return Board.of(upper, lower), most_steps(room)


def _number(row: np.ndarray) -> int:
    return int("".join(map(str, row[row != BLANK][::-1])))


class Adder(TrainedAgent):
    """Made by `fbjax.load`. Every answer is the networks' own, and nothing corrects it."""

    KIND: ClassVar[str] = "adder"

    def add(self, a: int, b: int) -> int:
        """The sum of two non-negative integers, of up to 4,000 digits each."""
        return _number(np.asarray(self.agent.solve(*_start((a, b), LONGEST)).upper))

    def trace(self, a: int, b: int) -> list[Move]:
        """Each step that `add` takes, for up to 100 digits. It ends in 'EOP' if the agent halts."""
        run = record_one(self.agent, *_start((a, b), _LONGEST_TRACE), everything)
        steps = zip(range(run.steps), run.actions, *run.records, strict=False)
        return [
            Move(self.agent.actions[action], _number(upper), *map(int, state))
            for _, action, upper, _, *state in steps
        ]

    @classmethod
    def _restore(cls, bundle: Bundle, folder: Path, code: Any) -> "Adder":
        require(code is None, f"{folder} holds an adder, which takes no `network` or `problem`.")
        return super()._restore(bundle, folder, addition_problem(cls))
