"""What `fbjax predict` does with sorters and adders."""

import json
import re
import sys
from typing import Any

from fbjax.errors import require
from fbjax.modular.addition.adder import LONGEST, Adder
from fbjax.modular.sorting.sorter import Move, Sorter


def describe_move(move: Move) -> str:
    """One line of a trace."""
    digits = " ".join("_" if digit < 0 else str(digit) for digit in move.digits)
    return f"{move.action:<5} {digits}   A={move.a} B={move.b}"


def sort(model: Sorter, inputs: list[str], values: Any) -> int:
    """Prints a sorter's result."""
    words = re.findall(r"[^\s,\[\]]+", " ".join(inputs))
    digits: list[Any] = [
        int(word) if re.fullmatch(r"-?[0-9]{1,9}", word) else word for word in words
    ]
    moves = model.trace(digits) if values.trace else []
    if not values.json:
        sys.stdout.writelines(describe_move(move) + "\n" for move in moves)
    result = model.run(digits)
    if values.json:
        trace = {"trace": [move._asdict() for move in moves]} if values.trace else {}
        print(json.dumps({"input": digits, "output": result, **trace}))
    else:
        print(*result)
    return 0


def add(model: Adder, inputs: list[str], values: Any) -> int:
    """Prints an adder's result."""
    require(len(inputs) == 2, "An adder takes two numbers, such as 958 67.")
    require(max(map(len, inputs)) <= LONGEST, f"The limit here is {LONGEST:,} digits.")
    operands: list[Any] = [int(x) if re.fullmatch(r"-?[0-9]+", x) else x for x in inputs]
    moves = model.trace(*operands) if values.trace else []
    for move in () if values.json else moves:
        print(f"{move.action:<5} {move.number}   A={move.a} B={move.b} carry={move.carry}")
    result = model.add(*operands)
    trace = {"trace": [move._asdict() for move in moves]} if values.trace else {}
    print(json.dumps({"input": operands, "output": result, **trace}) if values.json else result)
    return 0
