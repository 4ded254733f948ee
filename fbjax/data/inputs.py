"""What a caller may pass as images."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TypeVar

import jax
import numpy as np
from PIL import Image

from fbjax.data.folder_tree import images_to_use
from fbjax.data.framing import Framing
from fbjax.data.items import Bytes, as_item, is_one_image
from fbjax.data.photo import Item, Photo, read_photo
from fbjax.data.pixels import PixelFormat
from fbjax.data.read_ahead import read_ahead
from fbjax.system.errors import DataError

T = TypeVar("T")
_MOST_HELD_BYTES, _BYTES_OF_ANY_ITEM = 256_000_000, 250
Images = (
    np.ndarray | jax.Array | str | os.PathLike | Bytes | IO[bytes] | Image.Image | Iterable[Any]
)


def _listed(images: Images) -> Iterable[Any]:
    if isinstance(images, str | os.PathLike):
        return images_to_use(Path(images)) if Path(images).is_dir() else [images]
    if is_one_image(images):
        return [images]
    if isinstance(images, jax.Array):
        return np.asarray(images)
    if not isinstance(images, Iterable):
        raise DataError(f"Images must be arrays, paths or bytes, not {type(images).__name__}.")
    return images


def each_item(images: Images) -> Iterator[Item]:
    """Yields each image of a folder, a batch or a list, or else the one that was given."""
    return map(as_item, _listed(images))


def read_items(items: Iterable[Item], read: Callable[[Item], T]) -> Iterator[T]:
    """`map`, with files decoded ahead. An array is read at once, so no large one waits in line."""
    calls = (read(x) if isinstance(x, np.ndarray) else functools.partial(read, x) for x in items)
    return read_ahead(lambda x: x() if callable(x) else x, calls, callable)


def each_photo(images: Images, framing: Framing) -> Iterator[Photo]:
    """`read_photo`, for `each_item`."""
    return read_items(each_item(images), lambda item: read_photo(item, framing))


def network_input(images: Images, pixels: PixelFormat) -> jax.Array:
    """Float32 [N, side, side, 3]. A batch that needs no resizing may be traced."""
    shape = (pixels.size, pixels.size, 3)
    if not (
        isinstance(images, jax.Array) and images.dtype == np.uint8 and images.shape[1:] == shape
    ):
        squares = [photo.square for photo in each_photo(images, pixels)]
        images = jax.numpy.asarray(np.array(squares, np.uint8).reshape(-1, *shape))
    return pixels.normalize(images)


def as_job(images: Images, framing: Framing) -> Sequence[Any] | np.ndarray | Iterator[Any]:
    """The images in a form that can be indexed, unless they are an iterator too long to hold."""
    if isinstance(images := _listed(images), Sequence | np.ndarray):
        return images
    rest = read_items(
        each_item(images), lambda x: x if isinstance(x, Path) else read_photo(x, framing)
    )
    held, size = [], 0
    for item in rest:
        held.append(item)
        if (size := size + getattr(item, "nbytes", 0) + _BYTES_OF_ANY_ITEM) > _MOST_HELD_BYTES:
            return itertools.chain(held, rest)
    return held
