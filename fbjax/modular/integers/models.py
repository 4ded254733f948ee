"""The trained comparer, and the trained sorter over it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from fbjax.modular.agent import AgentStep
from fbjax.modular.integers import comparing, merging
from fbjax.modular.trained import TrainedAgent, inner_bundle
from fbjax.modular.whole_numbers import digits_of, whole_number, whole_numbers
from fbjax.storage.bundles import Bundle
from fbjax.system.errors import DataError, require
from fbjax.system.forks import require_unforked

# Numbers, and their count times the digits of the longest, which bounds the time.
_LIMITS, _TRACE_LIMITS = (100_000, 3_000_000), (100, 1000)


class Comparison(NamedTuple):
    """A comparer's action, and its pointers and answer after it. Column 0 is the first digit."""

    action: str
    a: int
    b: int
    answer: int


class Merge(NamedTuple):
    """A sorter's action, and the state after it.

    Attributes:
      numbers, merged: What this pass reads, and what it has written so far.
      inner: For 'compare', the comparer's steps.
    """

    action: str
    numbers: list[int]
    merged: list[int]
    a: int
    b: int
    inner: list[Comparison]


def _table(numbers: list[int], most_digits: int) -> tuple[np.ndarray, int]:
    """A row for each, as a `Pair` has them, and the column in which the longest begins."""
    require_unforked()
    longest = len(digits_of(max(map(abs, numbers), default=0)))
    if longest * len(numbers) > most_digits:
        raise DataError(
            f"The limit here is {most_digits:,} digits in all, and the list has {len(numbers):,} "
            f"numbers that are padded to {longest:,}."
        )
    rows, columns = (1 << max(x - 1, 15).bit_length() for x in (len(numbers), longest))
    table = np.zeros((rows, 1 + columns), np.int32)  # Padding saves compiling.
    for row, number in zip(table, numbers, strict=False):
        digits = digits_of(number)
        row[0], row[-len(digits) :] = number < 0, digits
    return table, 1 + columns - longest


def _comparisons(steps: list[AgentStep], column: int) -> list[Comparison]:
    return [Comparison(k, int(x.a - column), int(x.b - column), int(x.answer)) for k, x, _ in steps]


class Comparer(TrainedAgent):
    """Made by `fbjax.load`, or found in an integer sorter's `inner`."""

    KIND: ClassVar[str] = "comparer"

    def _start(self, a: int, b: int) -> tuple[comparing.Pair, int]:
        table, column = _table([whole_number(x, "A comparer") for x in (a, b)], _LIMITS[1])
        pair = comparing.Pair.of(jnp.asarray(table[0]), jnp.asarray(table[1]), column)
        return pair, comparing.most_steps(table.shape[1] - column)

    def compare(self, a: int, b: int) -> int:
        """-1, 0 or 1, as a is less than b, equal or greater."""
        return int(self.agent.solve(*self._start(a, b)).answer)

    def trace(self, a: int, b: int) -> list[Comparison]:  # type: ignore[override]
        """Each step that `compare` takes."""
        pair, limit = self._start(a, b)
        return _comparisons(self.agent.trace(pair, limit), int(pair.a))

    @classmethod
    def _restore(cls, bundle: Bundle, folder: Path, code: Any) -> "Comparer":
        require(code is None, f"{folder} holds a comparer, which takes no `network` or `problem`.")
        return super()._restore(bundle, folder, comparing.comparing_problem(cls))


class IntegerSorter(TrainedAgent):
    """Made by `fbjax.load`. Every answer is the networks' own, and nothing corrects it."""

    KIND: ClassVar[str] = "integer sorter"
    max_length = _LIMITS[0]

    def _start(self, values: Any, limits: tuple = _LIMITS) -> tuple[list[int], merging.Runs, int]:
        numbers = whole_numbers(values, limits[0], "An integer sorter")
        table, column = _table(numbers, limits[1])
        runs = merging.Runs.of(table, len(numbers), column)
        return numbers, runs, merging.most_steps(len(numbers))

    def sort(self, values: Iterable[int]) -> list[int]:
        """The integers, least first. It raises if either agent does not halt."""
        numbers, runs, limit = self._start(values)
        last = self.agent.solve(runs, limit)
        return [numbers[x] for x in np.asarray(last.orders)[1 - int(last.side), : len(numbers)]]

    def trace(self, values: Iterable[int]) -> list[Merge]:  # type: ignore[override]
        """Each step that `sort` takes, for up to 100 numbers and 1,000 digits."""
        numbers, runs, limit = self._start(values, _TRACE_LIMITS)
        moves = []
        for action, x, inner in self.agent.trace(runs, limit):
            read, written = ([numbers[i] for i in row[: len(numbers)]] for row in x.orders)
            read, written = (written, read) if x.side else (read, written)
            state = read, written[: x.written], int(x.a), int(x.b)
            moves.append(Merge(action, *state, _comparisons(inner, x.column)))
        return moves

    def _describe(self, module: str | None) -> dict[str, Any]:
        require(self.inner, "This sorter compares by your code, which cannot be saved.")
        return super()._describe(module)

    @classmethod
    def _restore(cls, bundle: Bundle, folder: Path, code: Any) -> "IntegerSorter":
        require(code is None, f"{folder} holds a sorter, which takes no `network` or `problem`.")
        comparer = Comparer._restore(*inner_bundle(bundle, folder, "compare", Comparer.KIND), None)
        return super()._restore(bundle, folder, merging.merging_problem(comparer, cls))
