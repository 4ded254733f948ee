"""A trained modular agent that adds whole numbers."""

from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from fbjax.modular.addition.problem import BLANK, Board, addition_problem, most_steps
from fbjax.modular.trained import TrainedAgent
from fbjax.modular.whole_numbers import LONGEST, digits_of, whole_number
from fbjax.storage.bundles import Bundle
from fbjax.system.errors import DataError, require
from fbjax.system.forks import require_unforked

_LONGEST_TRACE = 100


class Move(NamedTuple):
    """An action, and the upper number, the pointers and the carry after it. Column 0 is units."""

    action: str
    number: int
    a: int
    b: int
    carry: int


def _digits(value: Any, longest: int) -> list[int]:
    if (value := whole_number(value, "An adder")) < 0:
        raise DataError("An adder takes no negative numbers.")
    return digits_of(value, longest)[::-1]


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

    def trace(self, a: int, b: int) -> list[Move]:  # type: ignore[override]
        """Each step that `add` takes, for up to 100 digits. It ends in 'EOP' if the agent halts."""
        steps = self.agent.trace(*_start((a, b), _LONGEST_TRACE))
        return [Move(action, _number(x.upper), *map(int, x[2:])) for action, x, _ in steps]

    @classmethod
    def _restore(cls, bundle: Bundle, folder: Path, code: Any) -> "Adder":
        require(code is None, f"{folder} holds an adder, which takes no `network` or `problem`.")
        return super()._restore(bundle, folder, addition_problem(cls))
