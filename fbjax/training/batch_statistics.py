"""Batch-norm statistics that fit the final weights.

A running average trails the weights, and in a short run still holds its starting value.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fbjax.system.progress import with_progress

_AVERAGES = ("mean", "var", "variance")  # Flax's names and ours. Spectral norm keeps other things.
MOST_BATCHES = 24


def count_batches(images: int, batch_size: int) -> int:
    """How many batches to measure the statistics on."""
    return min(math.ceil(images / batch_size), MOST_BATCHES)


def fresh_statistics(old: Any, updated: Callable[[Any, int], Any], batches: int) -> Any:
    """Each running average, replaced by the plain mean over some batches.

    A step gives new = old + rate (batch - old). A user's layer may have any rate, so it is measured
    by moving `old`. What a step leaves alone, such as a frozen layer's, stays as it is.

    Args:
      old: The collection `batch_stats`.
      updated: Maps statistics and a batch's number to the statistics after a step on that batch.
    """

    def nudge(path: Any, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        moves = path[-1].key in _AVERAGES and (before != after).any()
        return 1 + abs(before) if moves else np.zeros_like(before)

    first = updated(old, 0)
    nudges = jax.tree.map_with_path(nudge, old, first)
    if not any(x.any() for x in jax.tree.leaves(nudges)):
        return old
    nudged = updated(jax.tree.map(np.add, old, nudges), 0)

    def solve(path: Any, before: np.ndarray, nudge: np.ndarray, *after: np.ndarray) -> np.ndarray:
        if not nudge.any():
            return before
        rate = 1 - (after[0] - after[1]) / nudge
        change = np.mean(after[1:], 0, np.float64) - before
        fresh = before + np.divide(change, rate, np.zeros_like(change), where=rate > 1e-5)
        return (fresh if path[-1].key == "mean" else fresh.clip(0)).astype(before.dtype)

    later = with_progress(range(1, batches), "Measuring batch norm", "batches")
    rest = (updated(old, batch) for batch in later)
    return jax.tree.map_with_path(solve, old, nudges, nudged, first, *rest)
