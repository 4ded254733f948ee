"""A classification data set."""

import dataclasses
import hashlib

import numpy as np

from fbjax.classification.taxonomy import Taxonomy
from fbjax.data.image_set import ImageSet
from fbjax.errors import DataError


@dataclasses.dataclass(frozen=True)
class ImageData:
    """A classification data set.

    Attributes:
      fingerprint: Changes when the data does, so that a run is never resumed on other data.
        Without one, a run checks the classes, the labels and a sample of the images.
      skipped: One message for each file that could not be read.
      stretched: Whether the images were stretched to squares, and not cropped.
    """

    name: str
    train: ImageSet
    test: ImageSet
    taxonomy: Taxonomy
    _: dataclasses.KW_ONLY
    fingerprint: str = ""
    skipped: tuple[str, ...] = ()
    stretched: bool = False

    def __post_init__(self) -> None:
        classes = len(self.taxonomy.class_names)
        for split, labels in (("training", self.train.labels), ("test", self.test.labels)):
            if not len(labels):
                raise DataError(f"{self.name} has no {split} images. Each class needs a few.")
            if labels.min() < 0 or labels.max() >= classes:
                raise DataError(f"{self.name} has {split} labels outside 0 to {classes - 1}.")

    def regrouped(self, taxonomy: Taxonomy) -> "ImageData":
        """The same images and classes in other groups."""
        groups = hashlib.sha256(ascii((taxonomy.group_names, taxonomy.parents)).encode())
        fingerprint = f"{self.fingerprint}+{groups.hexdigest()[:8]}"
        return dataclasses.replace(self, taxonomy=taxonomy, fingerprint=fingerprint)


def sampled_fingerprint(data: ImageData) -> str:
    """Identifies data by its classes, its labels and about a hundred images of each split."""
    classes = data.taxonomy
    digest = hashlib.sha256(ascii((classes.class_names, classes.parents)).encode())
    for split in (data.train, data.test):
        sample = split.read(np.arange(0, len(split), max(len(split) // 100, 1)))
        digest.update(np.asarray(split.labels, "<i4").tobytes() + np.asarray(sample).tobytes())
    return digest.hexdigest()[:16]
