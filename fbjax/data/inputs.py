"""What a caller may pass as images."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import jax
import numpy as np
from PIL import Image

from fbjax.data.framing import Framing
from fbjax.data.image_files import find_images, reporting_faults
from fbjax.data.read_ahead import read_ahead
from fbjax.data.rgb import to_rgb
from fbjax.errors import DataError

_Bytes = bytes | bytearray | memoryview
_Array = np.ndarray | jax.Array
Images = _Array | str | os.PathLike | _Bytes | IO[bytes] | Image.Image | Iterable[Any]
# A file that is yet to be decoded, or uint8 [H, W, 3].
Item = Path | io.BytesIO | np.ndarray


def _pixels(array: np.ndarray) -> np.ndarray:
    channels = array.shape[2:]
    if array.dtype != np.uint8 or array.ndim < 2 or channels not in ((), (1,), (3,), (4,)):
        raise DataError(
            "An image must be a path, a file's bytes, a Pillow image, or uint8 [H, W, 3] from 0 "
            f"to 255, not {array.dtype} {list(array.shape)}."
        )
    if not array.size:
        raise DataError(f"An image must be more than {list(array.shape)} pixels.")
    if channels == (3,):
        return array
    return np.asarray(to_rgb(Image.fromarray(array[..., 0] if channels == (1,) else array)))


def _content(file: Any) -> bytes:
    if isinstance(file, io.TextIOBase):
        raise DataError("An image's file must be opened as binary, with 'rb'.")
    with reporting_faults("an image"):
        if getattr(file, "seekable", bool)():  # As Pillow does, so a buffer may be just written.
            file.seek(0)
        return bytes(file.read())


def _checked(item: Any) -> Item:
    """A copy, because a caller may close a file, or fill one buffer with frame after frame."""
    if isinstance(item, str | os.PathLike):
        return Path(item)
    if isinstance(item, _Bytes) or hasattr(item, "read"):
        return io.BytesIO(item if isinstance(item, _Bytes) else _content(item))
    if isinstance(item, Image.Image):
        with reporting_faults("an image"):  # Pillow decodes only now.
            item = to_rgb(item)
    return _pixels(np.array(item))


def each_item(images: Images) -> Iterator[Item]:
    """Yields each image of a folder, a batch or a list, or else the one that was given."""
    if isinstance(images, str | os.PathLike):
        images = find_images(Path(images)) if Path(images).is_dir() else [images]
    elif isinstance(images, _Bytes | Image.Image) or hasattr(images, "read"):
        images = [images]
    elif isinstance(images, _Array) and images.dtype.kind not in "UO":
        images = np.asarray(images) if images.ndim == 4 else [images]
    elif not isinstance(images, Iterable):
        raise DataError(f"Images must be arrays, paths or bytes, not {type(images).__name__}.")
    return map(_checked, images)


def _fitted(item: Item, framing: Framing) -> np.ndarray:
    if not isinstance(item, np.ndarray):
        return framing.read(item)
    fits = item.shape[:2] == (framing.size, framing.size)
    return item if fits else framing.fit(Image.fromarray(item))


def fitted_images(items: Iterable[Item], framing: Framing) -> Iterator[np.ndarray]:
    """Yields the images as a classifier takes them: uint8 [size, size, 3]."""
    items = (_fitted(x, framing) if isinstance(x, np.ndarray) else x for x in items)
    return read_ahead(
        lambda item: _fitted(item, framing), items, lambda item: not isinstance(item, np.ndarray)
    )


def each_image(images: Images, framing: Framing) -> Iterator[np.ndarray]:
    """`fitted_images` of `each_item`."""
    return fitted_images(each_item(images), framing)


def readable_files(
    paths: Iterable[Path], framing: Framing, skipped: list[str]
) -> Iterator[tuple[Path, np.ndarray]]:
    """`each_image` with the paths. A file that cannot be read gets a message in `skipped`."""

    def read(path: Path) -> tuple[Path, np.ndarray] | DataError:
        try:
            return path, framing.read(path)
        except DataError as error:
            return error

    for found in read_ahead(read, paths):
        if isinstance(found, DataError):
            skipped.append(str(found))
        else:
            yield found
