"""Series: the photos of one specimen, burst or clip, which are not independent evidence."""

import numpy as np


def one_of_each(series: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The position of one image of each series. Its key chooses it, and not its class or name."""
    order = np.argsort(keys, kind="stable")
    return np.sort(order[np.unique(series[order], return_index=True)[1]])


def effective_size(series: np.ndarray) -> float:
    """How many independent images would give a share as surely, if each series fares as one.

    This is Kish's (1965) effective sample size. It is the number of series if all are as large.
    """
    sizes = np.unique(series, return_counts=True)[1]
    return float(len(series) ** 2 / max(np.square(sizes).sum(), 1))
