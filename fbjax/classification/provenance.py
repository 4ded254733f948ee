"""Which images a model has trained on, so that none of them ever calibrates or scores it."""

import logging
from typing import NamedTuple

import numpy as np

from fbjax.classification.datasets.splits import largest_unseen_share
from fbjax.data.image_set import ImageSet, image_keys
from fbjax.data.near_copies import has_copy
from fbjax.data.thumbnails import SIDE
from fbjax.storage.bundles import Bundle

_log = logging.getLogger(__name__)


class TrainedOn(NamedTuple):
    """Keys of the training images of a model and of its ancestors. All are empty if unknown.

    Attributes:
      pixels: The `image_key` of each, at the size at which it was trained on.
      files: The checksum of each one's file, which holds at any size. Arrays have none.
      thumbnails: Those of the files, by which their near-copies are known.
      partial: Whether an ancestor's images are missing from them.
    """

    pixels: np.ndarray = np.zeros(0, np.uint64)
    files: np.ndarray = np.zeros(0, np.uint32)
    thumbnails: np.ndarray = np.zeros((0, SIDE, SIDE, 3), np.uint8)
    partial: bool = False

    @classmethod
    def of(cls, images: ImageSet) -> "TrainedOn":
        """The keys of these images, in their order."""
        files = () if images.ranks is None else images.ranks
        keys = cls(image_keys(images), np.array(files).astype(np.uint32))
        return keys if images.thumbnails is None else keys._replace(thumbnails=images.thumbnails)

    @classmethod
    def unpack(cls, bundle: Bundle) -> "TrainedOn":
        """Undoes `pack`."""
        keys = {
            x: bundle.arrays[k] for x in cls._fields if (k := f"trained_on.{x}") in bundle.arrays
        }
        return cls(**keys, partial=bundle.description.get("trained_on_more", False))

    def pack(self) -> Bundle:
        """Its share of a saved model."""
        keys = {f"trained_on.{name}": x for name, x in zip(self._fields, self[:-1], strict=False)}
        return Bundle({"trained_on_more": self.partial}, {k: x for k, x in keys.items() if len(x)})

    def joined(self, other: "TrainedOn") -> "TrainedOn":
        """The keys of both."""
        both = {x.tobytes(): x for x in (*self.thumbnails, *other.thumbnails)}
        return TrainedOn(
            np.union1d(self.pixels, other.pixels),
            np.union1d(self.files, other.files),
            np.array([*both.values()], np.uint8).reshape(-1, SIDE, SIDE, 3),
            self.partial or other.partial,
        )

    def resembles(self, keys: np.ndarray, thumbnails: np.ndarray | None) -> np.ndarray:
        """Marks the images that are among these, or are near-copies of them."""
        same = np.isin(keys, self.pixels)
        return same if thumbnails is None else same | has_copy(thumbnails, self.thumbnails)

    def among(self, images: ImageSet) -> np.ndarray:
        """`resembles`, which for any of a photo's versions holds for all."""
        seen = self.resembles(image_keys(images), images.thumbnails)
        if images.ranks is None:
            return seen
        return np.isin(images.ranks, images.ranks[seen]) | np.isin(
            np.uint32(images.ranks), self.files
        )


def seen_by_parent(
    parent: TrainedOn, images: ImageSet, same_framing: bool, related: bool
) -> np.ndarray | None:
    """Marks the images that a parent model trained on. None if that cannot be told.

    Args:
      same_framing: Whether equal images have equal pixels for both models.
      related: Whether the models share a class. If not, the images are taken to be others.
    """
    by_file = len(parent.files) and images.ranks is not None
    if len(parent.pixels) and not parent.partial and (same_framing or by_file or not related):
        return parent.among(images)
    return None


def calibration_share(share: float, images: ImageSet, seen: np.ndarray | None, name: str) -> float:
    """As much of `share` as every class has of images that are new to the parent model."""
    remedy = "For promises, call `calibrate` on new images."
    if share and seen is None:
        _log.warning(
            "Warning: it cannot be told which of these images %s trained on, so the new model is "
            "not calibrated. %s",
            *(name, remedy),
        )
    if seen is None:
        return 0.0
    if share <= (largest := largest_unseen_share(images.labels, seen)):
        return share
    _log.warning(
        "Warning: %s trained on %d of these images, which cannot calibrate the new model. That "
        "leaves %.1f%% of each class, and not %.1f%%. %s",
        *(name, seen.sum(), 100 * largest, 100 * share, remedy),
    )
    return largest
