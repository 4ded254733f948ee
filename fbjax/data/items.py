"""One image, in any of the forms that a caller may pass."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fbjax.data.image_files import reporting_faults
from fbjax.data.photo import Photo
from fbjax.data.rgb import to_rgb
from fbjax.system.errors import DataError

Bytes = bytes | bytearray | memoryview


def _pixels(array: np.ndarray) -> np.ndarray:
    channels = array.shape[2:]
    if array.dtype != np.uint8 or array.ndim < 2 or channels not in ((), (1,), (3,), (4,)):
        channels_first = array.ndim == 3 and len(array) in (1, 3, 4) and channels[0] > 4
        raise DataError(
            "An image must be a path, a file's bytes, a Pillow image, or RGB as uint8 [H, W, 3] "
            f"from 0 to 255, not {array.dtype} {list(array.shape)}."
            + " Put the channels last, as with np.moveaxis(np.asarray(images), -3, -1)."
            * channels_first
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


def as_item(item: Any) -> Any:
    """An `Item`. It is a copy, since a caller may close a file, or fill one buffer many times."""
    if isinstance(item, Photo):
        return item
    if isinstance(item, str | os.PathLike):
        return Path(item)
    if isinstance(item, Bytes) or hasattr(item, "read"):
        return io.BytesIO(item if isinstance(item, Bytes) else _content(item))
    if isinstance(item, Image.Image):
        with reporting_faults("an image"):  # Pillow decodes only now.
            item = to_rgb(item)
    with reporting_faults("an image"):  # PyTorch refuses a tensor that is on a GPU.
        array = np.asarray(item).copy()
    return _pixels(array)


def is_one_image(given: Any) -> bool:
    """Whether it is one image, though it may be iterable, as a file or any library's array is."""
    if isinstance(given, Bytes | Image.Image) or hasattr(given, "read"):
        return True
    return (shape := getattr(given, "shape", None)) is not None and len(shape) not in (1, 4)
