"""A trained modular agent that sorts, or reverses, lists of digits."""

import functools
import logging
import numbers
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from fbjax import storage
from fbjax.errors import DataError, require
from fbjax.modular.agent import Run
from fbjax.modular.sorting import proof
from fbjax.modular.sorting.designs import DESIGNS, MODULES, assemble, initial_params
from fbjax.modular.sorting.reference import most_steps
from fbjax.modular.sorting.tape import DIGITS, Tape

_log = logging.getLogger(__name__)
_LONGEST_TRACE = 100


class Move(NamedTuple):
    """An action, and the list and the pointers after it. A cell gone null is -1."""

    action: str
    digits: list[int]
    a: int
    b: int


def _digits(values: Iterable[int], longest: int) -> list[int]:
    if not isinstance(values, Iterable):
        raise DataError(f"A sorter takes a list of digits, not {values!r}.")
    values = values.tolist() if isinstance(values, np.ndarray | jax.Array) else list(values)
    for value in values:
        if (
            isinstance(value, bool)
            or not isinstance(value, numbers.Integral)
            or value not in range(DIGITS)
        ):
            raise DataError(f"A sorter takes whole numbers from 0 to 9, not {value!r}.")
    if len(values) > longest:
        raise DataError(f"The limit here is {longest:,} digits, and the list has {len(values):,}.")
    return list(map(int, values))


class Sorter:
    """Made by `fbjax.load`. Every answer is the networks' own, and nothing corrects it.

    Attributes:
      design: 'paper' or 'local'.
      goal: What its controller was trained to do: 'sort' or 'reverse'.
      trained_length: The longest list that it was trained on.
      agent: The modules assembled, as an `Agent` on `Tape`s.
    """

    KIND: ClassVar[str] = "sorter"

    def __init__(self, design: str, goal: str, trained_length: int, modules: Mapping[str, Any]):
        self.design, self.goal, self.trained_length = design, goal, trained_length
        self._modules = modules
        self.agent = assemble(design, modules)

    @property
    def modules(self) -> dict[str, Any]:
        """The weights of each module, to read."""
        return dict(self._modules)

    @property
    def weights_checksum(self) -> str:
        """Identifies the modules' weights."""
        return storage.checksum(self.modules)

    @property
    def max_length(self) -> int:
        """The longest list that it accepts. Time grows with the square of the length."""
        return DESIGNS[self.design].LONGEST

    def _run(self, digits: list[int], record: Any = None) -> Run:
        room = max(len(digits), self.trained_length)
        if self.design == "local":
            room = 1 << (room - 1).bit_length()  # Padding is free here, and saves compiling.
        elif room > self.trained_length:
            _log.warning(
                "Warning: trained on %d digits, this may err on more.", self.trained_length
            )
        values = np.array([digits + [-1] * (room + 1 - len(digits))])
        return self.agent.run(jax.vmap(Tape.of)(values), most_steps(room), record)

    def run(self, values: Iterable[int]) -> list[int]:
        """Does what the controller was trained to do. It raises if the agent does not halt."""
        digits = _digits(values, self.max_length)
        if len(digits) < 2:  # There is no second cell for pointer B to start on.
            return digits
        return self._run(digits).results().digits[0, : len(digits)].argmax(-1).tolist()

    def sort(self, values: Iterable[int]) -> list[int]:
        """`run`, for a controller that was trained to sort."""
        require(self.goal == "sort", f"This agent was trained to {self.goal}. Call `run`.")
        return self.run(values)

    def trace(self, values: Iterable[int]) -> list[Move]:
        """Each step that `run` takes, for up to 100 digits. It ends in 'EOP' if the agent halts."""
        digits = _digits(values, min(self.max_length, _LONGEST_TRACE))
        if len(digits) < 2:
            return []
        run = jax.tree.map(lambda x: np.asarray(x)[0], self._run(digits, Tape.read))
        steps = zip(range(run.steps), run.actions, *run.records, strict=False)
        return [
            Move(self.agent.actions[action], cells[: len(digits)].tolist(), int(a), int(b))
            for _, action, cells, a, b in steps
        ]

    def count_mistakes(self) -> dict[str, int]:
        """Tries each module on every possible input. All zeros proves it right at any length."""
        require(self.design == "local", "Only the local design has finitely many inputs.")
        return jax.tree.map(int, proof.count_mistakes(self.modules, self.goal))

    def save(self, folder: str | Path) -> None:
        """Writes a folder for `fbjax.load`, with each module in a folder of its own."""
        parts = {
            name: storage.Bundle(
                {"module": name, "design": self.design}
                | ({"goal": self.goal} if name == "controller" else {}),
                storage.flatten_by_name(params),
            )
            for name, params in self.modules.items()
        }
        description = {"kind": self.KIND, "design": self.design, "length": self.trained_length}
        storage.write_model(Path(folder), storage.Bundle(description, {}, parts))

    @classmethod
    def _restore(cls, bundle: storage.Bundle, folder: Path, network: nn.Module | None) -> "Sorter":
        require(network is None, f"{folder} holds a sorter, which takes no `network`.")
        design, modules = bundle.description["design"], {}
        for name in MODULES:
            part = bundle.parts.get(name)
            if not part or (part.description["module"], part.description["design"]) != (
                name,
                design,
            ):
                raise storage.DamagedError(
                    f"{folder} lacks a {name} module of the {design} design."
                )
            shapes = jax.eval_shape(
                functools.partial(initial_params, design, name), jax.random.key(0)
            )
            modules[name] = storage.unflatten_like(shapes, part.arrays, folder)
        goal = bundle.parts["controller"].description["goal"]
        return cls(design, goal, bundle.description["length"], modules)
