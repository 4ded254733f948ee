"""Batches of a few fixed sizes, so that few programs are ever compiled."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

BATCH_SIZES = (1, 4, 16, 64, 128)
_CPU_BATCH, _CPU_BATCH_MACS = 16, 15e9


def best_batch_size(macs: float) -> int:
    """For this work on each image. On a CPU, a small batch stays in a core's cache."""
    if jax.default_backend() != "cpu":
        return BATCH_SIZES[-1]
    return max(
        x for x in BATCH_SIZES if x == 1 or x <= min(_CPU_BATCH, _CPU_BATCH_MACS / max(macs, 1))
    )


def take_rows(tree: Any, rows: Any) -> Any:
    """These rows of every array, on the host."""
    return jax.tree.map(lambda x: np.asarray(x)[rows], tree)


def in_batches(examples: Iterable[Any], size: int) -> Iterator[Any]:
    """Stacks examples, each an array or a tuple of them, reading only as far as asked."""
    examples = iter(examples)
    while chunk := list(itertools.islice(examples, size)):
        yield jax.tree.map(lambda *each: np.stack(each), *chunk)


def call_padded(function: Callable[[Any], Any], batch: Any, sizes: Sequence[int]) -> Any:
    """Calls it on the batch, padded to the first size that holds it, and drops the padding.

    Every array that goes in or comes out has the batch as its first axis.
    """
    count = len(jax.tree.leaves(batch)[0])
    size = next(size for size in sizes if size >= count)
    if size == count:
        return function(batch)
    padded = take_rows(batch, np.minimum(np.arange(size), count - 1))
    return take_rows(function(padded), slice(count))
