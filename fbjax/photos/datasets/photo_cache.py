"""Labelled photos at a backbone's size, cached one by one.

The TFDS cache is written again whenever a file changes, which would cost gigabytes at this size.
"""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fbjax.classification.datasets.image_data import ImageData
from fbjax.classification.datasets.splits import Division
from fbjax.data.array_cache import ArrayCache, content_key, reader_version
from fbjax.data.framing import Framing
from fbjax.data.image_files import skippable
from fbjax.data.image_set import ImageSet
from fbjax.inference.taxonomy import Taxonomy
from fbjax.photos.video.clips import content_of, with_thumbnail
from fbjax.system.errors import DataError
from fbjax.system.progress import with_progress

_SQUARE, _THUMBNAIL = range(2)


def _cached_split(
    files: Iterable[tuple[Path, int]], framing: Framing, data_dir: Any, skipped: list[str]
) -> tuple[ImageSet, list[str]]:
    """The files that can be read, and their keys."""
    recipes = ((framing, form, reader_version()) for form in (_SQUARE, _THUMBNAIL))
    caches = [ArrayCache(data_dir, "fbjax_photos", recipe) for recipe in recipes]

    def pixels(path: Path, key: str, form: int = _SQUARE) -> np.ndarray:
        if (image := caches[form].get(key)) is not None:
            return image
        photo, thumbnail = with_thumbnail(path, framing)
        forms = photo.square, thumbnail
        if content_key(content_of(path)) != key:
            raise DataError(f"{path} changed while it was in use.")
        for cache, image in zip(caches, forms, strict=True):
            cache.put(key, image)
        return forms[form]

    found, labels, checksums, thumbnails = [], [], [], []
    for path, label in files:
        try:
            content = content_of(path)
            thumbnails.append(pixels(path, key := content_key(content), _THUMBNAIL))
        except DataError as error:
            skipped.append(str(skippable(error)))
            continue
        found.append((path, key))
        labels.append(label)
        checksums.append(zlib.crc32(content))

    def read(positions: np.ndarray) -> np.ndarray:
        images = [pixels(*found[position]) for position in positions]
        return np.array(images, np.uint8).reshape(-1, framing.size, framing.size, 3)

    about = {"checksums": np.array(checksums), "thumbnails": np.array(thumbnails)}
    about["files"] = np.array([str(path) for path, _ in found], object)
    images = ImageSet(np.array(labels, np.int32), read, **about)
    return images, [key for _, key in found]


def load_photos(
    name: str,
    files: Mapping[str, Sequence[tuple[Path, int]]],
    taxonomy: Taxonomy,
    framing: Framing,
    data_dir: str | Path | None,
    divide: Callable[[Mapping[str, ImageSet]], Division],
) -> ImageData:
    """`files` has the path and the label of each photo of 'train', and of any other split."""
    splits, contents, skipped = {}, [ascii((taxonomy, framing))], list[str]()
    for split, listed in files.items():
        shown = with_progress(listed, f"Reading {split}", "photos")
        splits[split], keys = _cached_split(shown, framing, data_dir, skipped)
        if not keys:
            raise DataError(f"No {split} image could be read. {' '.join(skipped[-1:])}")
        contents += [split, *keys, str(splits[split].labels.tolist())]
    train, test, validation, undivided, left_out = divide(splits)
    data = ImageData(
        name,
        train,
        test,
        taxonomy,
        fingerprint=content_key(" ".join(contents).encode())[:16],
        skipped=(*skipped, *left_out),
        validation=validation,
        undivided=undivided,
    )
    return data.framed(framing)
