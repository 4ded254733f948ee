"""What a caller may pass as images."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from fbjax.data.image_files import find_images
from fbjax.data.pixels import PixelFormat
from fbjax.data.rgb import to_rgb
from fbjax.errors import DataError

Images = np.ndarray | jax.Array | str | os.PathLike | Iterable[Any]


def _checked(item: Any) -> Path | np.ndarray:
    if isinstance(item, str | os.PathLike):
        return Path(item)
    # A copy, because a caller may fill one buffer with frame after frame.
    image = np.array(to_rgb(item) if isinstance(item, Image.Image) else item)
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise DataError(
            f"An image must be a path or uint8 [H, W, 3] from 0 to 255, not {image.dtype} "
            f"{list(image.shape)}."
        )
    return image


def each_item(images: Images) -> Iterator[Path | np.ndarray]:
    """Yields paths and uint8 [H, W, 3] from an array, a file, a folder, or a list of images."""
    if isinstance(images, str | os.PathLike):
        images = find_images(Path(images)) if Path(images).is_dir() else [images]
    elif isinstance(images, np.ndarray | jax.Array) and images.dtype.kind not in "UO":
        if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] != 3:
            raise DataError(
                f"Images must be uint8 [N, H, W, 3] from 0 to 255, not {images.dtype} "
                f"{list(images.shape)}. For one image, pass [image]."
            )
        images = np.asarray(images)
    elif not isinstance(images, Iterable):
        raise DataError(f"Images must be an array or paths, not {type(images).__name__}.")
    return map(_checked, images)


def each_image(images: Images, pixels: PixelFormat) -> Iterator[np.ndarray]:
    """Yields the images as a classifier takes them: uint8 [size, size, 3]."""

    def fitted(item: Path | np.ndarray) -> np.ndarray:
        if isinstance(item, Path):
            return pixels.read(item)
        if item.shape[:2] == (pixels.size, pixels.size):
            return item
        return pixels.fit(Image.fromarray(item))

    return map(fitted, each_item(images))
