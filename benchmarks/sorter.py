"""Times the shipped sorter as the list doubles, and prints JSON.

python -m benchmarks.sorter
"""

import json
import timeit

import numpy as np

import fbjax
from fbjax import runtime
from fbjax.cli.command import Command
from fbjax.cli.process import run


def _count_steps(digits: list[int]) -> int:
    """Those of the reference algorithm, which the sorter is proved to follow."""
    steps = 0
    for a in range(len(digits) - 1):
        for b in range(a + 1, len(digits)):
            steps += 1 + (digits[a] > digits[b])  # A move, and perhaps a swap.
            digits[a], digits[b] = sorted((digits[a], digits[b]))
        steps += 1  # `retb`, or at the end `EOP`.
    return steps


def main(arguments: list[str]) -> None:
    """Runs the command."""
    Command(__doc__).parse(arguments)
    sorter, rows = fbjax.load("sorter"), []
    for length in (250, 500, 1000, 2000):
        digits = np.random.default_rng(0).integers(0, 10, length).tolist()
        first, *later = timeit.repeat(lambda x=digits: sorter.sort(x), number=1, repeat=4)  # type: ignore[misc]
        seconds = {"first_seconds": first, "seconds": float(np.median(later))}
        rows.append({"length": length, "steps": _count_steps(digits), **seconds})
    print(json.dumps({"lists": rows, "hardware": runtime.describe_devices()}, indent=1))


if __name__ == "__main__":
    run(main)
