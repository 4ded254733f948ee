"""Labelled images."""

import dataclasses
from collections.abc import Callable

import numpy as np

from fbjax.data.array_cache import image_key
from fbjax.data.padding import in_batches
from fbjax.data.series import one_of_each
from fbjax.system.errors import DataError


@dataclasses.dataclass(frozen=True)
class ImageSet:
    """Labelled images of one size, in memory or on disk.

    Attributes:
      labels: int32 [N].
      read: Maps positions [n] to uint8 images [n, size, size, 3].
      split_keys: [N], the order in which images are held out, if it is not to depend on their
        number. Images of one key stay in one split and one fold.
      series: [N], one number for all the photos of a series. Those have one key too.
      files, checksums, thumbnails: [N, ...], each one's path, CRC-32 and `thumbnail`, if it has a
        file.
      keys: [N], what `image_keys` gives, if `with_keys` has computed that.
    """

    labels: np.ndarray
    read: Callable[[np.ndarray], np.ndarray]
    _: dataclasses.KW_ONLY
    split_keys: np.ndarray | None = None
    series: np.ndarray | None = None
    files: np.ndarray | None = None
    checksums: np.ndarray | None = None
    thumbnails: np.ndarray | None = None
    keys: np.ndarray | None = None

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

    def series_numbers(self) -> np.ndarray:
        """`series`, or else a different number for each image."""
        return np.arange(len(self)) if self.series is None else self.series

    def one_of_each_series(self) -> np.ndarray:
        """The positions of images that are independent, as those behind a promise must be."""
        if self.series is None or self.checksums is None:
            return np.arange(len(self))
        return one_of_each(self.series, self.checksums)


def image_keys(images: ImageSet) -> np.ndarray:
    """Each image's `image_key`."""
    if images.keys is not None:
        return images.keys
    parts = in_batches(range(len(images)), 64)
    return np.array([image_key(x) for part in parts for x in images.read(part)], np.uint64)


def with_keys(images: ImageSet) -> ImageSet:
    """The same images, which need not be read again for their `image_keys`."""
    return dataclasses.replace(images, keys=image_keys(images))
