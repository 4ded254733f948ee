"""Labelled images by way of the TFDS cache."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path

from fbjax.classification.datasets.image_data import ImageData
from fbjax.classification.datasets.splits import Division, divide_published
from fbjax.data.framing import Framing
from fbjax.data.image_set import ImageSet
from fbjax.data.records import Source, fingerprint, open_cache
from fbjax.inference.taxonomy import Taxonomy


def load_through_cache(
    name: str,
    source_state: object,
    framing: Framing,
    open_source: Callable[[], Source],
    data_dir: str | Path | None,
    divide: Callable[[Mapping[str, ImageSet]], Division] = divide_published,
    private: bool = False,
) -> ImageData:
    """`open_cache` for classification."""
    state = (source_state, framing)
    splits, metadata = open_cache(state, framing.size, open_source, data_dir, private)
    train, test, validation, undivided, left_out = divide(splits)
    taxonomy = Taxonomy(**metadata["taxonomy"])
    identity = fingerprint(metadata, taxonomy.class_names, taxonomy.group_names, taxonomy.parents)
    skipped = (*metadata["skipped"], *left_out)
    data = ImageData(name, train, test, taxonomy, fingerprint=identity, skipped=skipped)
    return dataclasses.replace(data, validation=validation, undivided=undivided).framed(framing)
