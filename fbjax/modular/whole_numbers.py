"""Checking the integers that a user gives an agent."""

import itertools
import numbers
from typing import Any

import jax
import numpy as np

from fbjax.system.errors import DataError

LONGEST = 4000  # Digits. Python will not print an int of over 4,300.


def whole_number(value: Any, agent: str) -> int:
    """`value`, if it is an integer of Python, NumPy or JAX."""
    if isinstance(value, np.ndarray | jax.Array) and not value.shape:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise DataError(f"{agent} takes whole numbers, not {value!r:.40}.")
    return int(value)


def whole_numbers(values: Any, most: int, agent: str) -> list[int]:
    """`whole_number` for a list, or any other series."""
    values = np.asarray(values) if isinstance(values, jax.Array) else values
    if isinstance(values, str | bytes) or not np.iterable(values):
        raise DataError(f"{agent} takes a list of whole numbers, not {values!r:.40}.")
    if len(values := list(itertools.islice(values, most + 1))) > most:
        raise DataError(f"The limit here is {most:,} numbers, and the list has more.")
    return [whole_number(value, agent) for value in values]


def digits_of(value: int, longest: int = LONGEST) -> list[int]:
    """Without the sign, and the units last."""
    if value.bit_length() > 3 * longest and abs(value) >= 10**longest:
        raise DataError(f"The limit here is {longest:,} digits, and a number has more.")
    return [*map(int, str(abs(value)))]
