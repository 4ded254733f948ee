"""A trained modular agent that sorts, or reverses, lists of digits."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from fbjax.modular.agent import Agent
from fbjax.modular.problem import Problem
from fbjax.modular.sorting import local, recurrent
from fbjax.modular.sorting.reference import most_steps
from fbjax.modular.sorting.settings import MODULES, Lessons
from fbjax.modular.sorting.tape import DIGITS, Cells, Tape
from fbjax.modular.trained import TrainedAgent
from fbjax.modular.whole_numbers import whole_numbers
from fbjax.storage.bundles import Bundle, DamagedError
from fbjax.system.errors import DataError, require
from fbjax.system.forks import require_unforked

_log = logging.getLogger(__name__)
_LONGEST_TRACE = 100


class Move(NamedTuple):
    """An action, and the list and the pointers after it. A cell gone null is -1."""

    action: str
    digits: list[int]
    a: int
    b: int


def _digits(values: Iterable[int], longest: int) -> list[int]:
    digits = whole_numbers(values, longest, "A sorter")
    for digit in (x for x in digits if x not in range(DIGITS)):
        shown = digit if abs(digit) < 10**20 else "one so long"
        raise DataError(f"A sorter takes 0 to 9, not {shown}. The model integer_sorter takes any.")
    return digits


def sorting_problem(lessons: Lessons) -> Problem:
    """What `train_agent` needs to teach these lessons."""
    is_local = lessons.design == "local"
    problem = local.problem(lessons.goal) if is_local else recurrent.problem(lessons)
    return dataclasses.replace(problem, model=functools.partial(Sorter, lessons=lessons))


class Sorter(TrainedAgent):
    """Made by `fbjax.load`. Every answer is the networks' own, and nothing corrects it.

    Attributes:
      design: 'paper' or 'local'.
      goal: What its controller was trained to do: 'sort' or 'reverse'.
      trained_length: The longest list that it was trained on.
    """

    KIND: ClassVar[str] = "sorter"

    def __init__(self, problem: Problem, length: int, modules: Mapping[str, Any], lessons: Lessons):
        super().__init__(problem, length, modules)
        self.design, self.goal = lessons.design, lessons.goal

    @functools.cached_property
    def agent(self) -> Agent:
        """The modules assembled, as an `Agent` on `Tape`s."""
        return local.on_tapes(self._agent) if self.design == "local" else self._agent

    @property
    def max_length(self) -> int:
        """The longest list that it accepts. Time grows with the square of the length."""
        return local.LONGEST if self.design == "local" else recurrent.LONGEST

    def _start(self, digits: list[int]) -> tuple[Any, int]:
        """The first representation, and the step limit."""
        require_unforked()
        room = max(len(digits), self.trained_length)
        if self.design == "local":
            room = 1 << (room - 1).bit_length()  # Padding is free here, and saves compiling.
        elif room > self.trained_length:
            _log.warning(
                "Warning: trained on %d digits, this may err on more.", self.trained_length
            )
        cells = Cells(*map(jnp.array, (digits + [-1] * (room + 1 - len(digits)), 0, 1)))
        return cells if self.design == "local" else Tape.of(*cells), most_steps(room)

    def run(self, values: Iterable[int]) -> list[int]:
        """Does what the controller was trained to do. It raises if the agent does not halt."""
        digits = _digits(values, self.max_length)
        if len(digits) < 2:  # There is no second cell for pointer B to start on.
            return digits
        last = self._agent.solve(*self._start(digits))
        found = last.values if self.design == "local" else last.digits.argmax(-1)
        return np.asarray(found)[: len(digits)].tolist()

    def sort(self, values: Iterable[int]) -> list[int]:
        """`run`, for a controller that was trained to sort."""
        require(self.goal == "sort", f"This agent was trained to {self.goal}. Call `run`.")
        return self.run(values)

    def trace(self, values: Iterable[int]) -> list[Move]:  # type: ignore[override]
        """Each step that `run` takes, for up to 100 digits. It ends in 'EOP' if the agent halts."""
        digits = _digits(values, min(self.max_length, _LONGEST_TRACE))
        if len(digits) < 2:
            return []
        moves = []
        for action, after, _ in self._agent.trace(*self._start(digits)):
            cells, a, b = after if self.design == "local" else after.read()
            moves.append(Move(action, cells[: len(digits)].tolist(), int(a), int(b)))
        return moves

    def count_mistakes(self) -> dict[str, int]:
        """Tries each module on every possible input. All zeros proves it right at any length.

        A controller that learned from reward has its own algorithm, and each difference counts.
        """
        require(self.design == "local", "Only the local design has finitely many inputs.")
        return super().count_mistakes()

    def _describe(self, module: str | None) -> dict[str, Any]:
        return {"design": self.design} | ({"goal": self.goal} if module == "controller" else {})

    @classmethod
    def _restore(cls, bundle: Bundle, folder: Path, code: Any) -> "Sorter":
        require(code is None, f"{folder} holds a sorter, which takes no `network` or `problem`.")
        design = bundle.description["design"]
        for name in MODULES:
            if name not in bundle.parts or bundle.parts[name].description.get("design") != design:
                raise DamagedError(f"{folder} lacks a {name} module of the {design} design.")
        goal = bundle.parts["controller"].description["goal"]
        return super()._restore(bundle, folder, sorting_problem(Lessons(design=design, goal=goal)))
