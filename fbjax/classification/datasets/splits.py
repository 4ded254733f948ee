"""Which images train a classifier, and which validate, calibrate and test it."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fbjax.data.image_set import ImageSet, class_members, hold_out, image_keys

_log = logging.getLogger(__name__)
_TEST_FRACTION = 0.15


class Division(NamedTuple):
    """A source's splits, and a line on anything that was left out of them."""

    train: ImageSet
    test: ImageSet
    validation: ImageSet | None = None
    left_out: tuple[str, ...] = ()


def divide_published(splits: Mapping[str, ImageSet]) -> Division:
    """Keeps a published set's own split. Without one, 15% of each class are the test split."""
    if "test" in splits:
        return Division(splits["train"], splits["test"])
    train, test = hold_out(splits["train"], _TEST_FRACTION)
    return Division(train, test)


def divide_files(splits: Mapping[str, ImageSet]) -> Division:
    """Keeps copies of one image to one split. Without a test split, the validation split is one."""
    train, held, left_out = splits["train"], dict[str, ImageSet](), []
    names = [name for name in ("test", "validation") if name in splits]
    known = image_keys(train)
    if train.ranks is not None:  # A copy that was saved again has other bytes, but equal pixels.
        _, first, index = np.unique(known, return_index=True, return_inverse=True)
        train = dataclasses.replace(train, ranks=train.ranks[first[index]])
    for name in names:
        keys = image_keys(splits[name])
        new, known = ~np.isin(keys, known), np.concatenate([known, keys])
        if not new.all():
            others = "training or test" if held else "training"
            left_out.append(f"{(~new).sum():,} {name} images are copies of {others} images.")
        if new.any():
            held[name] = splits[name].select(np.flatnonzero(new))
    if not held:
        _log.info("There is no labelled test split, so 15% of each class is held out as one.")
        train, held["test"] = hold_out(train, _TEST_FRACTION, copies_together=True)
    elif "test" not in held:
        _log.info("There is no labelled test split, so the validation split serves as one.")
        held["test"] = held.pop("validation")
    return Division(train, held["test"], held.get("validation"), tuple(left_out))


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
    classes, part = class_members(images), np.zeros(len(images), int)
    quotas = _quotas(np.array([len(x) for x in classes]), calibration_share)
    for members, quota in zip(classes, quotas, strict=True):
        wanted = max(round(validation_share * len(members)), validation_share > 0)
        free = np.roll(members, -wanted)
        free = free if seen is None else free[~seen[free]]
        part[images.with_copies(free[: min(quota, len(members) - 1)], members)] = 2
        rest = members[part[members] == 0]
        part[images.with_copies(rest[: min(wanted, len(rest) - 1)], rest)] = 1
    return [np.flatnonzero(part == index) for index in range(3)]
