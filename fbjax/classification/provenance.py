"""Which images a model has trained on, so that none of them ever calibrates or scores it."""

import logging
from typing import NamedTuple

import numpy as np

from fbjax.classification.datasets.splits import largest_unseen_share
from fbjax.data.image_set import ImageSet, image_keys
from fbjax.data.padding import in_batches
from fbjax.data.perceptual_hash import perceptual_hashes, resembles
from fbjax.storage.bundles import Bundle

_log = logging.getLogger(__name__)


class Resemblance(NamedTuple):
    """What the hashes suggest of each of some photos.

    Attributes:
      lookalike: It looks like a training photo.
      near_copy: It looks like those of one series alone. If it looks like several, the hash cannot
        tell such photos apart, as happens with a fixed camera.
    """

    lookalike: np.ndarray
    near_copy: np.ndarray


class TrainedOn(NamedTuple):
    """Keys of the training images of a model and of its ancestors. All are empty if unknown.

    A model is passed on to others, so it keeps no pixel of them, and no path.

    Attributes:
      pixels: The `image_key` of each, at the size at which it was trained on.
      files: The checksum of each one's file, which holds at any size. Arrays have none.
      hashes, series: The perceptual hash of each file, and beside it a number for its series.
      partial: Whether an ancestor's images are missing from them.
    """

    pixels: np.ndarray = np.zeros(0, np.uint64)
    files: np.ndarray = np.zeros(0, np.uint32)
    hashes: np.ndarray = np.zeros(0, np.uint64)
    series: np.ndarray = np.zeros(0, np.uint32)
    partial: bool = False

    @classmethod
    def of(cls, images: ImageSet) -> "TrainedOn":
        """The keys of these images, in their order."""
        if images.checksums is None or images.thumbnails is None:
            return cls(image_keys(images))
        files = images.checksums.astype(np.uint32)
        # By its first file, so that a series keeps its number when a child trains on it again.
        _, first, index = np.unique(images.series_numbers(), return_index=True, return_inverse=True)
        hashes = perceptual_hashes(images.thumbnails)
        return cls(image_keys(images), files, hashes, files[first[index]])

    @classmethod
    def unpack(cls, bundle: Bundle) -> "TrainedOn":
        """Undoes `pack`."""
        prefix = "trained_on."
        keys = {k.removeprefix(prefix): x for k, x in bundle.arrays.items() if k.startswith(prefix)}
        if "thumbnails" in keys:  # Earlier models kept these, which must not be saved again.
            keys["hashes"] = perceptual_hashes(keys.pop("thumbnails"))
            keys["series"] = np.arange(len(keys["hashes"]), dtype=np.uint32)
        return cls(**keys, partial=bundle.description.get("trained_on_more", False))

    def pack(self) -> Bundle:
        """Its share of a saved model."""
        keys = {f"trained_on.{name}": x for name, x in zip(self._fields, self[:-1], strict=False)}
        return Bundle({"trained_on_more": self.partial}, {k: x for k, x in keys.items() if len(x)})

    def joined(self, other: "TrainedOn") -> "TrainedOn":
        """The keys of both."""
        older = ~np.isin(self.hashes, other.hashes)
        return TrainedOn(
            np.union1d(self.pixels, other.pixels),
            np.union1d(self.files, other.files),
            np.concatenate([self.hashes[older], other.hashes]),
            np.concatenate([self.series[older], other.series]),
            self.partial or other.partial,
        )

    def resemblance(self, thumbnails: np.ndarray) -> Resemblance:
        """For the photos of these thumbnails."""
        counts = np.zeros(len(thumbnails), int)
        for part in in_batches(range(len(thumbnails)), 256) if len(self.hashes) else ():
            near = resembles(thumbnails[part], self.hashes)
            counts[part] = [len(np.unique(self.series[row])) for row in near]
        return Resemblance(counts > 0, counts == 1)

    def among(self, images: ImageSet) -> np.ndarray:
        """Marks each series that holds one of these images, or what seems a near-copy of one."""
        seen, series = np.isin(image_keys(images), self.pixels), images.series_numbers()
        if images.checksums is not None and images.thumbnails is not None:
            seen |= np.isin(images.checksums, self.files)
            seen |= self.resemblance(images.thumbnails).near_copy
        return np.isin(series, series[seen])


def seen_by_parent(
    parent: TrainedOn, images: ImageSet, same_framing: bool, related: bool
) -> np.ndarray | None:
    """Marks the images that a parent model trained on. None if that cannot be told.

    Args:
      same_framing: Whether equal images have equal pixels for both models.
      related: Whether the models share a class. If not, the images are taken to be others.
    """
    by_file = len(parent.files) and images.checksums is not None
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
