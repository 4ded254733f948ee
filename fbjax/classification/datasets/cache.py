"""Labelled images by way of the TFDS cache."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fbjax.classification.image_data import ImageData
from fbjax.classification.taxonomy import Taxonomy
from fbjax.data.image_set import hold_out
from fbjax.data.records import Source, fingerprint, open_cache

_TEST_FRACTION = 0.15


def load_through_cache(
    name: str,
    source_state: object,
    size: int,
    open_source: Callable[[], Source],
    data_dir: str | Path | None,
) -> ImageData:
    """`open_cache` for classification. Without a test split, 15% of each class make one."""
    splits, metadata = open_cache(source_state, size, open_source, data_dir)
    train, test = splits["train"], splits.get("test")
    if ranks := metadata["ranks"]["train"]:
        train = dataclasses.replace(train, ranks=np.array(ranks))
    if test is None:
        train, test = hold_out(train, _TEST_FRACTION)
    taxonomy = Taxonomy(**metadata["taxonomy"])
    identity = fingerprint(metadata, taxonomy.class_names, taxonomy.group_names, taxonomy.parents)
    skipped = tuple(metadata["skipped"])
    return ImageData(name, train, test, taxonomy, fingerprint=identity, skipped=skipped)
