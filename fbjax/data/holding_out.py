"""Holding images out, as a split or as folds. A series stays together, and a class still trains."""

import dataclasses

import numpy as np

from fbjax.data.image_set import ImageSet

NO_FOLD = -1  # Of a class's only image. It trains every fold, and so cannot be scored.
_RUNS = 10
_LAST = 1 << 62  # Above any other key.


def most_of_class(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Marks the images whose group holds over half of their class."""
    pairs = np.column_stack([groups, labels])
    _, index, sizes = np.unique(pairs, axis=0, return_inverse=True, return_counts=True)
    return 2 * sizes[index] > np.bincount(labels)[labels]


def divisible(images: ImageSet) -> ImageSet:
    """The same images, ranked so that each class can spare some and keep the most.

    A class that is one series is cut into runs of consecutive files. In any other, a series that is
    most of the class comes last, and so is never held out as a split.
    """
    if images.split_keys is None:
        return images
    split_keys = images.split_keys.astype(np.int64)
    for members in _classes(images, np.arange(len(images))):
        if len(members) > 1 and len(set(split_keys[members])) == 1:
            for run in np.array_split(members, min(_RUNS, len(members))):
                split_keys[run] = -1 - run[0]  # Unlike any other key. The latest files come first.
    split_keys[np.isin(split_keys, split_keys[most_of_class(split_keys, images.labels)])] |= _LAST
    return dataclasses.replace(images, split_keys=split_keys)


def _classes(images: ImageSet, order: np.ndarray) -> list[np.ndarray]:
    return [order[images.labels[order] == label] for label in np.unique(images.labels)]


def class_members(images: ImageSet) -> list[np.ndarray]:
    """The positions of each class's images, in the order in which they are held out.

    It does not depend on a run's seed, so all runs on one data set are comparable.
    """
    if images.split_keys is None:
        order = np.random.RandomState(0).permutation(len(images))  # Its stream is frozen for good.
    else:
        order = np.argsort(images.split_keys, kind="stable")
    return _classes(images, order)


def with_series(images: ImageSet, chosen: np.ndarray, free: np.ndarray) -> np.ndarray:
    """`chosen` and the rest of their series, but no series that a class needs to keep an image.

    `free` marks the images that have not been taken.
    """
    split_keys, labels = images.split_keys, images.labels
    if split_keys is None:
        return chosen
    taken = free & np.isin(split_keys, split_keys[chosen])
    for label in np.setdiff1d(labels[taken], labels[free & ~taken]):
        taken &= split_keys != split_keys[free & (labels == label)].max()
    return np.flatnonzero(taken)


def _dealt(split_keys: np.ndarray, folds: int) -> np.ndarray:
    """The folds in turn, in the order in which the split_keys first occur."""
    _, first, index = np.unique(split_keys, return_index=True, return_inverse=True)
    return first.argsort().argsort()[index] % folds


def assign_folds(images: ImageSet, folds: int) -> np.ndarray:
    """Each image's fold. No fold holds all of a class, so every class trains in each."""
    classes = class_members(images := divisible(images))
    split_keys = np.arange(len(images)) if images.split_keys is None else images.split_keys
    assigned, order = np.empty(len(images), int), np.concatenate(classes)
    assigned[order] = _dealt(split_keys[order], folds)
    for members in classes:
        # Named series may span classes, and so have been dealt for the sake of another.
        if len(set(assigned[members])) == 1:
            assigned[members] = _dealt(split_keys[members], folds) if len(members) > 1 else NO_FOLD
    return assigned


def hold_out(images: ImageSet, share: float) -> list[ImageSet]:
    """The rest, then a share of every class: at least one image, unless that would leave none."""
    held, ranked = np.zeros(len(images), bool), divisible(images)
    for members in class_members(ranked):
        taken = members[: min(max(round(share * len(members)), 1), len(members) - 1)]
        held[with_series(ranked, taken, ~held)] = True
    return [images.select(np.flatnonzero(part)) for part in (~held, held)]
