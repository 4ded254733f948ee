"""Training batches that depend on the seed and the step alone, so a run resumes exactly."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fbjax.data.read_ahead import map_ahead


@functools.lru_cache(maxsize=4)
def _epoch_order(size: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.RandomState([seed, epoch]).permutation(size)


def batch_positions(step: int, size: int, batch_size: int, seed: int) -> np.ndarray:
    """A step's examples, from shuffled epochs laid end to end, so that none is ever dropped."""
    epochs, offsets = np.divmod(np.arange(step * batch_size, (step + 1) * batch_size), size)
    return np.concatenate(
        [_epoch_order(size, seed, epoch)[offsets[epochs == epoch]] for epoch in np.unique(epochs)]
    )


def easy_first_positions(
    step: int, steps: int, by_ease: np.ndarray, batch_size: int, seed: int
) -> np.ndarray:
    """The conventional curriculum: draws from the easiest quarter, widening to all by half way."""
    pool = math.ceil(len(by_ease) * (0.25 + 1.5 * step / steps))
    if pool >= len(by_ease):
        return batch_positions(step, len(by_ease), batch_size, seed)
    return by_ease[np.random.RandomState([seed, step]).choice(pool, batch_size, pool < batch_size)]


def prefetched(read_batch: Callable[[int], Any], start: int, stop: int) -> Iterator[Any]:
    """Yields `read_batch(step)` for each step, read a few steps ahead in another thread."""
    return map_ahead(read_batch, range(start, stop), threads=1, ahead=4)
