"""What `fbjax predict` does with agents, which take numbers."""

import json
import re
from collections.abc import Iterator
from typing import Any

from fbjax.modular.addition import adder
from fbjax.modular.integers.models import Comparer, Comparison, IntegerSorter, Merge
from fbjax.modular.sorting.sorter import Move, Sorter
from fbjax.modular.whole_numbers import LONGEST
from fbjax.system.errors import require


def describe_move(move: Move | adder.Move | Merge | Comparison) -> Iterator[str]:
    """Its line of a trace, and those of an inner agent."""
    pointers = f"A={move.a} B={move.b}"
    if isinstance(move, Move):
        digits = " ".join("_" if digit < 0 else str(digit) for digit in move.digits)
        yield f"{move.action:<5} {digits}   {pointers}"
    elif isinstance(move, adder.Move):
        yield f"{move.action:<5} {move.number}   {pointers} carry={move.carry}"
    elif isinstance(move, Comparison):
        yield f"{move.action:<7} {pointers} answer={move.answer}"
    else:
        yield f"{move.action:<9} {move.numbers} -> {move.merged}   {pointers}"
        yield from (f"    {line}" for step in move.inner for line in describe_move(step))


def _as_json(move: Any) -> dict[str, Any]:
    inner = {"inner": [*map(_as_json, move.inner)]} if isinstance(move, Merge) else {}
    return move._asdict() | inner


def _numbers(inputs: list[str]) -> list[Any]:
    """A word that is not an integer stays text, for the agent to refuse."""
    words = re.findall(r"[^\s,\[\]]+", " ".join(inputs))
    grouped = [x for x in inputs if re.fullmatch(r"[-+]?[0-9]{1,3}(,[0-9]{3})+", x)]
    require(
        not grouped,
        f"{''.join(grouped[:1])} may be one number or several. Put spaces between numbers, and no "
        "commas in them.",
    )
    longest = max((len(word.lstrip("-+")) for word in words), default=0)
    require(longest <= LONGEST, f"The limit here is {LONGEST:,} digits.")
    return [int(x) if re.fullmatch(r"[-+]?[0-9]+", x) else x for x in words]


def run(model: Any, inputs: list[str], values: Any) -> int:
    """Prints an agent's result."""
    numbers = _numbers(inputs)
    solve: Any
    if isinstance(model, Sorter | IntegerSorter):
        solve, arguments = model.run if isinstance(model, Sorter) else model.sort, [numbers]
    else:
        require(len(numbers) == 2, f"This {model.KIND} takes two numbers, such as 958 67.")
        solve, arguments = model.compare if isinstance(model, Comparer) else model.add, numbers
    moves = model.trace(*arguments) if values.trace else []
    for move in () if values.json else moves:
        print(*describe_move(move), sep="\n")
    result = solve(*arguments)
    if values.json:
        trace = {"trace": [*map(_as_json, moves)]} if values.trace else {}
        print(json.dumps({"input": numbers, "output": result, **trace}))
    else:
        print(*result if isinstance(result, list) else [result])
    return 0
