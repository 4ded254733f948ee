"""Labelled images, and their division into splits."""

import dataclasses
from collections.abc import Callable

import numpy as np

from fbjax.data.array_cache import image_key
from fbjax.data.padding import in_batches
from fbjax.errors import DataError


@dataclasses.dataclass(frozen=True)
class ImageSet:
    """Labelled images of one size, in memory or on disk.

    Attributes:
      labels: int32 [N].
      read: Maps positions [n] to uint8 images [n, size, size, 3].
      ranks: [N], the order in which images are held out, if it is not to depend on their number.
        Images of one rank stay in one split and one fold.
      photos: [N], one number for all the versions of a photo. Those have one rank too.
      files, thumbnails: [N, ...], each one's path and `thumbnail`, if it has a file.
    """

    labels: np.ndarray
    read: Callable[[np.ndarray], np.ndarray]
    _: dataclasses.KW_ONLY
    ranks: np.ndarray | None = None
    photos: np.ndarray | None = None
    files: np.ndarray | None = None
    thumbnails: np.ndarray | None = None

    def __post_init__(self) -> None:
        given = np.asarray(self.labels)
        try:
            with np.errstate(invalid="ignore"):
                labels = given.astype(np.int32)
            whole = given.ndim == 1 and (labels == given.astype(float)).all()
        except (ValueError, TypeError, OverflowError):
            whole = False
        if not whole:
            raise DataError(
                f"Labels must be whole numbers [N] that index the classes, not {given.dtype} "
                f"{list(given.shape)} such as {given.ravel()[:4].tolist()}."
            )
        object.__setattr__(self, "labels", labels)

    @classmethod
    def from_arrays(cls, images: np.ndarray, labels: np.ndarray) -> "ImageSet":
        """Wraps uint8 images [N, size, size, 3] and their labels [N]."""
        square = images.ndim == 4 and images.shape[1:] == (images.shape[2], images.shape[1], 3)
        if images.dtype != np.uint8 or not square or np.shape(labels) != images.shape[:1]:
            raise DataError(
                "Expected uint8 images [N, size, size, 3] and labels [N], not "
                f"{images.dtype} {list(images.shape)} and {list(np.shape(labels))}."
            )
        return cls(labels, images.__getitem__)

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, positions: np.ndarray) -> "ImageSet":
        """The subset at `positions`."""
        about = {k: x[positions] for k, x in vars(self).items() if isinstance(x, np.ndarray)}
        return ImageSet(read=lambda at: self.read(positions[at]), **about)

    def distinct(self) -> np.ndarray:
        """The position of the first version of each photo."""
        photos = np.arange(len(self)) if self.photos is None else self.photos
        return np.sort(np.unique(photos, return_index=True)[1])

    def with_copies(self, chosen: np.ndarray, free: np.ndarray) -> np.ndarray:
        """`chosen` and their versions in any class, but none that a class needs to keep one.

        `free` marks the images that have not been taken.
        """
        if self.ranks is None:
            return chosen
        taken = free & np.isin(self.ranks, self.ranks[chosen])
        for label in np.setdiff1d(self.labels[taken], self.labels[free & ~taken]):
            taken &= self.ranks != self.ranks[free & (self.labels == label)].max()
        return np.flatnonzero(taken)


def image_keys(images: ImageSet) -> np.ndarray:
    """Each image's `image_key`."""
    parts = in_batches(range(len(images)), 64)
    return np.array([image_key(x) for part in parts for x in images.read(part)], np.uint64)


def class_members(images: ImageSet) -> list[np.ndarray]:
    """The positions of each class's images, in the order in which they are held out.

    It does not depend on a run's seed, so all runs on one data set are comparable.
    """
    if images.ranks is None:
        order = np.random.RandomState(0).permutation(len(images))  # Its stream is frozen for good.
    else:
        order = np.argsort(images.ranks, kind="stable")
    return [order[images.labels[order] == label] for label in np.unique(images.labels)]


def assign_folds(images: ImageSet, folds: int) -> np.ndarray:
    """Each image's fold. Every class is dealt out evenly, and copies share a fold."""
    order = np.concatenate(class_members(images))
    ranks = order if images.ranks is None else images.ranks[order]
    _, first, index = np.unique(ranks, return_index=True, return_inverse=True)
    return first.argsort().argsort()[index][np.argsort(order)] % folds


def hold_out(images: ImageSet, share: float) -> list[ImageSet]:
    """The rest, then a share of every class: at least one image, unless that would leave none."""
    held = np.zeros(len(images), bool)
    for members in class_members(images):
        taken = members[: min(max(round(share * len(members)), 1), len(members) - 1)]
        held[images.with_copies(taken, ~held)] = True
    return [images.select(np.flatnonzero(part)) for part in (~held, held)]
