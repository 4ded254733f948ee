"""Which images train a classifier, and which validate, calibrate and test it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fbjax.data.holding_out import class_members, divisible, hold_out, most_of_class, with_series
from fbjax.data.image_set import ImageSet

TEST_FRACTION = 0.15
FEWEST_IMAGES = 5  # To learn a class from, and one for each fold.


class Division(NamedTuple):
    """A source's splits as in `ImageData`, and a line on anything that was left out of them."""

    train: ImageSet
    test: ImageSet
    validation: ImageSet | None = None
    undivided: ImageSet | None = None
    left_out: tuple[str, ...] = ()


def divide_published(splits: Mapping[str, ImageSet]) -> Division:
    """Keeps a published set's own split. Without one, 15% of each class are the test split."""
    if "test" in splits:
        return Division(splits["train"], splits["test"])
    train, test = hold_out(splits["train"], TEST_FRACTION)
    return Division(train, test)


def _quotas(counts: np.ndarray, share: float) -> np.ndarray:
    """Rounds each class's share up or down, carrying the remainder on to the next class."""
    return np.diff(np.floor(np.cumsum(share * counts) + 0.5), prepend=0).astype(int)


def largest_unseen_share(labels: np.ndarray, seen: np.ndarray) -> float:
    """The share of every class, to within one image, that is not `seen`."""
    _, index, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return float(((np.bincount(index, ~seen) + 0.5) / counts).min()) if not seen.all() else 0.0


def training_parts(
    images: ImageSet,
    validation_share: float,
    calibration_share: float,
    seen: np.ndarray | None = None,
) -> list[np.ndarray]:
    """The positions of the images to train on, to validate and to calibrate.

    A promise is about images as they come, so each class has its own share of the calibration
    images, however rare it is. Validation gets one or more of each class that can spare them.

    Args:
      seen: Marks the images that may not calibrate.
    """
    series, ranked = images.series_numbers(), divisible(images)
    barred = np.isin(series, series[most_of_class(series, images.labels)])  # It has to train.
    barred |= False if seen is None else seen
    classes, part = class_members(ranked), np.zeros(len(images), int)
    quotas = _quotas(np.array([len(x) for x in classes]), calibration_share)
    for members, quota in zip(classes, quotas, strict=True):
        wanted = max(round(validation_share * len(members)), validation_share > 0)
        free = np.roll(members, -wanted)
        free = free[~barred[free]]
        part[with_series(ranked, free[: min(quota, len(members) - 1)], part == 0)] = 2
        rest = members[part[members] == 0]
        part[with_series(ranked, rest[: min(wanted, len(rest) - 1)], part == 0)] = 1
    if validation_share and calibration_share and 1 not in part:  # Too few series for both.
        return training_parts(images, validation_share, 0)
    return [np.flatnonzero(part == index) for index in range(3)]
