"""Which images train a classifier, and which validate, calibrate and test it."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fbjax.data.clips import file_of
from fbjax.data.image_files import display_name
from fbjax.data.image_set import ImageSet, class_members, hold_out, image_keys
from fbjax.data.near_copies import group_versions, has_copy
from fbjax.data.video import is_video
from fbjax.errors import some_of

_log = logging.getLogger(__name__)
_TEST_FRACTION = 0.15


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


def _in_two_classes(groups: np.ndarray, labels: np.ndarray, files: np.ndarray) -> Iterator[str]:
    for position in np.flatnonzero(labels != labels[groups]):
        yield display_name(f"{files[groups[position]]} and {files[position]}")


def divide_files(splits: Mapping[str, ImageSet]) -> Division:
    """Keeps a photo's versions to one split, and scores only one of them."""
    names = [name for name in ("train", "test", "validation") if name in splits]
    keys, labels, ranks, files, thumbnails = (
        np.concatenate(
            [image_keys(splits[x]) if k == "keys" else vars(splits[x])[k] for x in names]
        )
        for k in ("keys", "labels", "ranks", "files", "thumbnails")
    )
    groups, start = group_versions(thumbnails, keys, files), len(splits["train"])
    if pairs := list(_in_two_classes(groups, labels, files)):
        _log.warning("Warning: these are one photo in two classes: %s.", some_of(pairs, 20))
    # The checksums of PNG files often collide, which must not tie two classes together.
    ranks, photos = ranks + (labels.astype(np.int64) << 32), groups[:start]
    train = dataclasses.replace(splits["train"], ranks=ranks[photos], photos=photos)
    if copies := start - len(np.unique(photos)):
        _log.info("%d near-copies and frames of clips share another's split and fold.", copies)

    held, left_out = dict[str, ImageSet](), []
    frames = thumbnails[:start][[is_video(file_of(Path(file))) for file in files[:start]]]
    for name in names[1:]:
        own = groups[start : start + len(splits[name])] - start
        if len(frames):  # `groups` knows only one frame of each clip.
            copied = has_copy(thumbnails[start : start + len(own)], frames)
            own[np.isin(own, own[copied])] = -1
        others = "training or test" if held else "training"
        if count := (own < 0).sum():
            left_out.append(f"{count:,} {name} images are near-copies of {others} images.")
        if count := ((own >= 0) & (own != np.arange(len(own)))).sum():
            left_out.append(f"{count:,} {name} images are near-copies of other {name} images.")
        if (own >= 0).any():
            held[name] = splits[name].select(np.unique(own[own >= 0]))
        start += len(own)
    if not held:
        rest, test = hold_out(train, _TEST_FRACTION)
        return Division(rest, test.select(test.distinct()), None, train, tuple(left_out))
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
    classes, part = class_members(images), np.zeros(len(images), int)
    quotas = _quotas(np.array([len(x) for x in classes]), calibration_share)
    for members, quota in zip(classes, quotas, strict=True):
        wanted = max(round(validation_share * len(members)), validation_share > 0)
        free = np.roll(members, -wanted)
        free = free if seen is None else free[~seen[free]]
        part[images.with_copies(free[: min(quota, len(members) - 1)], part == 0)] = 2
        rest = members[part[members] == 0]
        part[images.with_copies(rest[: min(wanted, len(rest) - 1)], part == 0)] = 1
    return [np.flatnonzero(part == index) for index in range(3)]
