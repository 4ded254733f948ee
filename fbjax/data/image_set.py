"""Labelled images, and their division into splits."""

import dataclasses
from collections.abc import Callable

import numpy as np

from fbjax.errors import DataError


@dataclasses.dataclass(frozen=True)
class ImageSet:
    """Labelled images of one size, in memory or on disk.

    Attributes:
      labels: int32 [N].
      read: Maps positions [n] to uint8 images [n, size, size, 3].
      ranks: [N], the order in which images are held out, if it is not to depend on their number.
    """

    labels: np.ndarray
    read: Callable[[np.ndarray], np.ndarray]
    _: dataclasses.KW_ONLY
    ranks: np.ndarray | None = None

    @classmethod
    def from_arrays(cls, images: np.ndarray, labels: np.ndarray) -> "ImageSet":
        """Wraps uint8 images [N, size, size, 3] and their labels [N]."""
        square = images.ndim == 4 and images.shape[1:] == (images.shape[2], images.shape[1], 3)
        if images.dtype != np.uint8 or not square or np.shape(labels) != images.shape[:1]:
            raise DataError(
                "Expected uint8 images [N, size, size, 3] and labels [N], not "
                f"{images.dtype} {list(images.shape)} and {list(np.shape(labels))}."
            )
        return cls(np.asarray(labels, np.int32), images.__getitem__)

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, positions: np.ndarray) -> "ImageSet":
        """The subset at `positions`."""
        ranks = None if self.ranks is None else self.ranks[positions]
        return ImageSet(self.labels[positions], lambda at: self.read(positions[at]), ranks=ranks)


def _hold_out_order(images: ImageSet) -> np.ndarray:
    if images.ranks is not None:
        return np.argsort(images.ranks, kind="stable")
    return np.random.RandomState(0).permutation(len(images))  # Its stream is frozen for good.


def assign_folds(images: ImageSet, folds: int) -> np.ndarray:
    """Each image's fold. Every class is dealt out evenly, and so is the whole."""
    order = _hold_out_order(images)
    by_class = order[np.argsort(images.labels[order], kind="stable")]
    return np.argsort(by_class) % folds


def hold_out(images: ImageSet, *fractions: float) -> list[ImageSet]:
    """Takes a share of every class for each fraction, and returns the rest, then those shares.

    The choice does not depend on a run's seed, so all runs on one data set are comparable.
    A share has at least one image of each class, unless that would leave the class none.
    """
    part, order = np.zeros(len(images), int), _hold_out_order(images)
    for label in np.unique(images.labels):
        members = order[images.labels[order] == label]
        total = len(members)
        for index, fraction in enumerate(fractions, 1):
            count = min(max(round(fraction * total), fraction > 0), len(members) - 1)
            part[members[:count]], members = index, members[count:]
    return [images.select(np.flatnonzero(part == index)) for index in range(len(fractions) + 1)]
