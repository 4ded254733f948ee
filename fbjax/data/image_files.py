"""Finding and reading image files as people save them."""

import os
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from fbjax.errors import DataError

MAX_PIXELS = 120_000_000
# Pillow knows more formats, but hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM")
_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif"}
_SUFFIXES |= {".tiff", ".ppm", ".pgm", ".pbm"}
_SUFFIXES |= {".heic", ".heif"}  # Unreadable, but they are photos: better named than passed over.


def display_name(name: str) -> str:
    """One spelling for an accent, which macOS stores in another way than Linux and Windows."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in order, without those that operating systems and archivers add."""
    try:
        names = sorted(os.listdir(folder), key=display_name)
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}.") from error
    return [folder / n for n in names if not n.startswith(".") and n not in ("__MACOSX", "@eaDir")]


def is_image_name(path: Path) -> bool:
    """Whether the extension, in any letter case, is an image's."""
    return path.suffix.lower() in _SUFFIXES


def find_images(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every image file below `folder`, in order. A link back to a folder `above` is ignored."""
    above |= {folder.resolve()}
    for path in visible_entries(folder):
        if path.is_dir():
            if path.resolve() not in above:
                yield from find_images(path, above)
        elif is_image_name(path):
            yield path


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these at 255.
        values = np.asarray(image, np.float32)
        full_scale = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        image = Image.fromarray((values * (255 / full_scale)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def fit_square(image: Image.Image, size: int, stretch: bool = False) -> np.ndarray:
    """An RGB image's largest central square, or all of it stretched, as uint8 [size, size, 3]."""
    resize = Image.Image.resize if stretch else ImageOps.fit
    return np.asarray(resize(image, (size, size), Image.Resampling.BICUBIC))


def open_image(
    file: str | Path | BinaryIO, at_least: int | None = None, upright: bool = True
) -> Image.Image:
    """Decodes an image as RGB. Transparency is laid on white.

    Args:
      at_least: A JPEG may come back scaled down as far as this size, which is much faster.
      upright: Apply the EXIF rotation. Annotations refer to the pixels as they are stored.
    """
    name = display_name(str(file)) if isinstance(file, str | Path) else "an image"
    too_large = DataError(f"{name} has more than {MAX_PIXELS:,} pixels. Scale it down first.")
    Image.init()
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # About odd metadata, and size.
            Image.open(file, formats=[f for f in _FORMATS if f in Image.OPEN]) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if at_least:
                image.draft(None, (at_least, at_least))
            return _to_rgb(ImageOps.exif_transpose(image) if upright else image)
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise DataError(f"Cannot read {name}: it is damaged, or not a known image type.") from None
    except Exception as error:  # Pillow's decoders raise many types for a damaged file.
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"Cannot read {name}: {cause}.") from error


def read_image(file: str | Path | BinaryIO, size: int, stretch: bool = False) -> np.ndarray:
    """Reads an upright RGB square."""
    return fit_square(open_image(file, 8 * size), size, stretch)
