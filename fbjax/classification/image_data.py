"""A classification data set."""

import dataclasses
import hashlib

import numpy as np

from fbjax.classification.taxonomy import Taxonomy
from fbjax.data.framing import Framing
from fbjax.data.image_set import ImageSet, hold_out
from fbjax.data.pixels import PixelFormat
from fbjax.errors import DataError

_TEST_FRACTION = 0.15


@dataclasses.dataclass(frozen=True)
class ImageData:
    """A classification data set.

    Attributes:
      fingerprint: Changes when the data does, so that a run is never resumed on other data.
        Without one, a run checks the classes, the labels and a sample of the images.
      skipped: One message for each file that could not be read.
      stretched: Whether the images were stretched to squares, and not cropped.
      framing: How a loader made squares of the images.
    """

    name: str
    train: ImageSet
    test: ImageSet
    taxonomy: Taxonomy
    _: dataclasses.KW_ONLY
    fingerprint: str = ""
    skipped: tuple[str, ...] = ()
    stretched: bool = False
    framing: Framing | None = None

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

    def framed(self, framing: Framing) -> "ImageData":
        """Records how the images were made square."""
        return dataclasses.replace(self, framing=framing, stretched=framing.stretch)

    def pixel_format(self, mean: tuple[float, ...], deviation: tuple[float, ...]) -> PixelFormat:
        """The input of a model that is trained on these images."""
        size = self.train.read(np.arange(1)).shape[1]
        framing = self.framing if self.framing and self.framing.size == size else Framing(size=size)
        framing = dataclasses.replace(framing, stretch=self.stretched)
        return PixelFormat(**vars(framing), mean=mean, deviation=deviation)


def with_test_split(train: ImageSet, test: ImageSet | None) -> list[ImageSet]:
    """The training and the test images. Without a test split, 15% of each class make one."""
    return hold_out(train, _TEST_FRACTION) if test is None else [train, test]


def sampled_fingerprint(data: ImageData) -> str:
    """Identifies data by its classes, its labels and about a hundred images of each split."""
    classes = data.taxonomy
    digest = hashlib.sha256(ascii((classes.class_names, classes.parents)).encode())
    for split in (data.train, data.test):
        sample = split.read(np.arange(0, len(split), max(len(split) // 100, 1)))
        digest.update(np.asarray(split.labels, "<i4").tobytes() + np.asarray(sample).tobytes())
    return digest.hexdigest()[:16]
