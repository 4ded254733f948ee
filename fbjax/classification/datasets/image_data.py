"""A classification data set."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from fbjax.classification.datasets.splits import FEWEST_IMAGES
from fbjax.data.framing import Framing
from fbjax.data.image_set import ImageSet
from fbjax.data.pixels import PixelFormat
from fbjax.inference.taxonomy import Taxonomy
from fbjax.system.errors import DataError, some_of


@dataclasses.dataclass(frozen=True)
class ImageData:
    """A classification data set.

    Attributes:
      fingerprint: Changes when the data does, so that a run is never resumed on other data.
        Without one, a run checks the classes, the labels and a sample of the images.
      skipped: One message for each file, or set of files, that was left out.
      stretched: Whether the images were stretched to squares, and not cropped.
      framing: How a loader made squares of the images.
      validation: The data's own validation split. Without one, training holds some images out.
      undivided: All the images, if a loader had to hold the test split out of them. Over a frozen
        backbone, training scores these by cross-validation instead.
      sources: The folders of a user's images and label file, whose own paths the results leave out.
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
    validation: ImageSet | None = None
    undivided: ImageSet | None = None
    sources: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        classes = len(self.taxonomy.class_names)
        shapes = {}
        for split, images in self._splits().items():
            if not len(labels := images.labels):
                raise DataError(f"{self.name} has no {split} images. Each class needs a few.")
            if labels.min() < 0 or labels.max() >= classes:
                raise DataError(f"{self.name} has {split} labels outside 0 to {classes - 1}.")
            shapes[split] = list(images.read(np.arange(1)).shape[1:])
            if shapes[split] != shapes["training"]:
                raise DataError(
                    f"{self.name} has training images of {shapes['training']} and {split} images "
                    f"of {shapes[split]}. Resize them to one size."
                )

    def _splits(self) -> dict[str, ImageSet]:
        given = {} if self.validation is None else {"validation": self.validation}
        return {"training": self.train, **given, "test": self.test}

    def facts(self, tested: bool = True) -> dict[str, Any]:
        """What a run records of its data, so that it can say later what has changed.

        The counts are those that `describe` prints.
        """
        splits = self._splits() if tested else {"training": self.undivided or self.train}
        classes = self.taxonomy
        return {
            "classes": list(classes.class_names),
            "groups": [
                f"{x} in {classes.group_names[y]}"
                for x, y in zip(classes.class_names, classes.parents, strict=False)
            ],
            **{f"number of {split} images": len(x) for split, x in splits.items()},
            "image size": self.train.read(np.arange(1)).shape[1],
            **({"framing": "the whole photo"} if self.stretched else {}),
        }

    def describe(self, train: int, validation: int, calibration: int, tested: bool = True) -> str:
        """The classes, and the images in each split of a run. If not `tested`, none is held out."""
        names, groups = self.taxonomy.class_names, len(self.taxonomy.group_names)
        pool = self.train if tested else self.undivided or self.train
        parts = f"{train:,} to fit"
        if validation and self.validation is None:
            parts += f", {validation:,} for validation"
        parts += f", {calibration:,} for calibration" if calibration else ""
        splits = [f"{len(pool):,} training" + (f" ({parts})" if train < len(pool) else "")]
        splits += [] if self.validation is None else [f"{validation:,} validation"]
        test = f"{len(self.test):,} test" + ", held out of each class" * bool(self.undivided)
        return (
            f"{self.name} has {len(names):,} classes{f' in {groups:,} groups' if groups else ''}: "
            f"{some_of(names, 20)}.\nImages: {', '.join(splits)}, "
            f"{test if tested else 'scored by cross-validation'}."
        )

    def small_classes(self) -> list[str]:
        """Those with too few training images, each with its count."""
        pool, names = self.undivided or self.train, self.taxonomy.class_names
        counts = np.bincount(pool.labels, minlength=len(names))
        return [f"{names[i]} ({counts[i]})" for i in counts.argsort() if counts[i] < FEWEST_IMAGES]

    def one_series_classes(self) -> list[str]:
        """Those whose several training images are all one series."""
        pool, names = self.undivided or self.train, self.taxonomy.class_names
        found = []
        for label, name in enumerate(names):
            series = pool.series_numbers()[pool.labels == label]
            if len(series) > 1 and (series == series[0]).all():
                found.append(name)
        return found

    def with_series_in_fingerprint(self) -> "ImageData":
        """Series decide the splits, so a run must not resume with others."""
        series = (self.undivided or self.train).series_numbers()
        if len(np.unique(series)) == len(series):
            return self
        digest = hashlib.sha256(self.fingerprint.encode() + series.astype("<i8").tobytes())
        return dataclasses.replace(self, fingerprint=digest.hexdigest()[:16])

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


def sampled_fingerprint(data: ImageData) -> str:
    """Identifies data by its classes, its labels and about a hundred images of each split."""
    classes = data.taxonomy
    digest = hashlib.sha256(ascii((classes.class_names, classes.parents)).encode())
    for split in data._splits().values():
        sample = split.read(np.arange(0, len(split), max(len(split) // 100, 1)))
        digest.update(np.asarray(split.labels, "<i4").tobytes() + np.asarray(sample).tobytes())
    return digest.hexdigest()[:16]
