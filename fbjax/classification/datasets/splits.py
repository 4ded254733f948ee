"""Which images train a classifier, and which validate, calibrate and test it."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fbjax.data.clips import file_of
from fbjax.data.holding_out import class_members, divisible, hold_out, most_of_class, with_series
from fbjax.data.image_files import display_name
from fbjax.data.image_set import ImageSet, image_keys
from fbjax.data.series import find_series
from fbjax.errors import some_of

_log = logging.getLogger(__name__)
_TEST_FRACTION = 0.15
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
    train, test = hold_out(splits["train"], _TEST_FRACTION)
    return Division(train, test)


def _in_two_classes(keys: np.ndarray, labels: np.ndarray, files: np.ndarray) -> Iterator[str]:
    _, first, index = np.unique(keys, return_index=True, return_inverse=True)
    for position in np.flatnonzero(labels != labels[first[index]]):
        yield display_name(f"{files[first[index[position]]]} and {files[position]}")


def _with_strays(series: np.ndarray, labels: np.ndarray, named: np.ndarray) -> np.ndarray:
    """Makes one series of a class that is nearly all one, such as a still scene with odd frames.

    Otherwise one fold would learn the class from those few.
    """
    series = series.copy()
    for label in np.setdiff1d(labels, labels[named]):
        members = np.flatnonzero(labels == label)
        strays = len(members) - np.unique(series[members], return_counts=True)[1].max()
        if strays < min(FEWEST_IMAGES, len(members) / 4):
            series[members] = members[0]
    return series


def divide_files(splits: Mapping[str, ImageSet], named: Mapping[Path, str]) -> Division:
    """Finds the series, and keeps the user's own splits, or else holds out a test split.

    Args:
      named: The series that the user has named, by each file's absolute path.
    """
    given = {name: splits[name] for name in ("train", "test", "validation") if name in splits}
    keys = np.concatenate([image_keys(x) for x in given.values()])
    labels, checksums, files, thumbnails = (
        np.concatenate([getattr(x, field) for x in given.values()])
        for field in ("labels", "checksums", "files", "thumbnails")
    )
    if pairs := list(_in_two_classes(keys, labels, files)):
        _log.warning("Warning: these are one photo in two classes: %s.", some_of(pairs, 20))
    names = [named.get(file_of(Path(file).absolute())) for file in files]
    series, start = find_series(thumbnails, keys, labels, files, names), len(given.pop("train"))
    is_named = np.array([name is not None for name in names[:start]])
    own = _with_strays(series[:start], labels[:start], is_named)
    # The checksums of PNG files often collide, which must not tie two classes together.
    ranks = checksums + (labels.astype(np.int64) << 32)
    train = dataclasses.replace(splits["train"], ranks=ranks[own], series=own)

    held, left_out, trained = dict[str, ImageSet](), [], keys[:start]
    for name, images in given.items():
        rows, start = slice(start, start + len(images)), start + len(images)
        is_new = ~np.isin(keys[rows], trained)
        if count := (~is_new).sum():
            left_out.append(f"{count:,} {name} images are training images too.")
        if is_new.any():
            images = dataclasses.replace(images, series=series[rows])
            held[name] = images.select(np.flatnonzero(is_new))
    if not held:
        rest, test = hold_out(train, _TEST_FRACTION)
        return Division(rest, test, None, train, tuple(left_out))
    if "test" not in held:
        _log.info("There is no labelled test split, so the validation split serves as one.")
        held["test"] = held.pop("validation")
    return Division(train, held["test"], held.get("validation"), None, tuple(left_out))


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
