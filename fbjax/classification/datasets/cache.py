"""Labelled images by way of the TFDS cache."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fbjax.classification.image_data import ImageData, with_test_split
from fbjax.classification.taxonomy import Taxonomy
from fbjax.data.framing import Framing
from fbjax.data.records import Source, fingerprint, open_cache


def load_through_cache(
    name: str,
    source_state: object,
    framing: Framing,
    open_source: Callable[[], Source],
    data_dir: str | Path | None,
) -> ImageData:
    """`open_cache` for classification."""
    if framing != Framing(size=framing.size, stretch=framing.stretch):
        source_state = (source_state, framing)  # Otherwise an earlier release's cache will do.
    splits, metadata = open_cache(source_state, framing.size, open_source, data_dir)
    train, test = splits["train"], splits.get("test")
    if ranks := metadata["ranks"]["train"]:
        train = dataclasses.replace(train, ranks=np.array(ranks))
    train, test = with_test_split(train, test)
    taxonomy = Taxonomy(**metadata["taxonomy"])
    identity = fingerprint(metadata, taxonomy.class_names, taxonomy.group_names, taxonomy.parents)
    skipped = tuple(metadata["skipped"])
    data = ImageData(name, train, test, taxonomy, fingerprint=identity, skipped=skipped)
    return data.framed(framing)
