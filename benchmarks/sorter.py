"""Counts the steps of the two shipped sorters as the list grows, times them, and prints JSON.

python -m benchmarks.sorter
"""

import dataclasses
import functools
import json
import random
import timeit
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

import fbjax
from fbjax.cli.command import Command
from fbjax.cli.process import run
from fbjax.system import runtime

_LENGTHS = (10, 30, 100, 300, 1000, 2000, 10_000)


def _random(draw: random.Random, length: int) -> list[int]:
    """Of up to 30 digits."""
    return [draw.choice((-1, 1)) * draw.randrange(10 ** draw.randint(1, 30)) for _ in range(length)]


ORDERS: dict[str, Callable[[random.Random, int], list[int]]] = {
    "random": _random,
    "negative": lambda *draw: [-1 - abs(x) // 2 for x in _random(*draw)],
    "repeated": lambda draw, length: draw.choices(_random(draw, 5), k=length),
    "sorted": lambda *draw: sorted(_random(*draw)),
    "reversed": lambda *draw: sorted(_random(*draw), reverse=True),
}


def _counting(operator: Any) -> fbjax.Operator:
    """The same, on a representation with two counts: of its steps, and of an inner agent's."""

    def function(state: tuple) -> tuple:
        before, steps, inner = state
        if hasattr(operator, "agent"):
            inner += operator.agent._loop(operator.select(before), operator.step_limit)[0].steps
        return operator(before), steps + 1, inner

    return fbjax.Operator(function)


@functools.cache
def _counting_agent(agent: fbjax.Agent) -> fbjax.Agent:
    digest = agent.controller.digest
    controller = dataclasses.replace(agent.controller, digest=lambda state: digest(state[0]))
    return fbjax.Agent({k: _counting(x) for k, x in agent.operators.items()}, controller)


def count_steps(sorter: Any, numbers: list[int]) -> dict[str, int]:
    """Those that its networks take, with the halting one."""
    *_, start, limit = sorter._start(numbers)
    _, steps, inner = _counting_agent(sorter._agent).solve((start, *jnp.zeros(2, int)), limit)
    return {"steps": int(steps) + 1, "inner_steps": int(inner)}


def _measure(sorter: Any, lists: list[list[int]]) -> list[dict[str, float]]:
    rows = []
    for numbers in (x for x in lists if len(x) <= sorter.max_length):
        right = sorter.sort(numbers) == sorted(numbers)  # It also compiles.
        seconds = timeit.timeit(functools.partial(sorter.sort, numbers), number=1)
        found = {"length": len(numbers), "right": right, "seconds": seconds}
        rows.append(found | count_steps(sorter, numbers))
    return rows


def main(arguments: list[str]) -> None:
    """Runs the command."""
    Command(__doc__).parse(arguments)
    draw, merging = random.Random(0), fbjax.load("integer_sorter")
    found = {k: _measure(merging, [x(draw, n) for n in _LENGTHS]) for k, x in ORDERS.items()}
    digits = _measure(fbjax.load("sorter"), [draw.choices(range(10), k=n) for n in _LENGTHS])
    hardware = runtime.describe_devices()
    print(json.dumps({"integer_sorter": found, "sorter": digits, "hardware": hardware}))


if __name__ == "__main__":
    run(main)
