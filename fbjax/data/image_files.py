"""Finding and reading image files as people save them."""

import errno
import os
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from fbjax.errors import DataError

MAX_PIXELS = 120_000_000
# Pillow knows more formats, but hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM")
_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif"}
_SUFFIXES |= {".tiff", ".ppm", ".pgm", ".pbm"}
_SUFFIXES |= {".heic", ".heif"}  # Unreadable, but they are photos: better named than passed over.
# These may pass, as when a network drive drops out, and a skipped image is skipped for good.
_TRANSIENT_ERRNOS = (errno.EIO, errno.ENOTCONN, errno.ESTALE, errno.ETIMEDOUT, errno.EMFILE)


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


def find_images(
    folder: Path, unlisted: list[str] | None = None, above: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    """Every image file below `folder`, in order. A link back to a folder `above` is ignored.

    A folder that cannot be listed is an error, or a message in `unlisted` if that is given.
    """
    above |= {folder.resolve()}
    try:
        entries = visible_entries(folder)
    except DataError as error:
        if unlisted is None:
            raise
        unlisted.append(str(error))
        return
    for path in entries:
        if path.is_dir():
            if path.resolve() not in above:
                yield from find_images(path, unlisted, above)
        elif is_image_name(path):
            yield path


def read_bytes(path: Path) -> bytes:
    """A file's content."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {display_name(str(path))}: {error.strerror}.") from error


def skippable(error: DataError) -> DataError:
    """Returns the error if the fault is the file's, and raises it if it is the disk's."""
    if getattr(error.__cause__, "errno", None) in _TRANSIENT_ERRNOS:
        raise DataError(f"{error} Check the disk, then try again.") from error
    return error


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip these at 255. Only 16-bit images say what their white is."""
    values, tags = np.asarray(image, np.float32), getattr(image, "tag_v2", {})
    sixteen_bits = image.mode.startswith("I;16") or image.format == "PPM"
    white = 65535 if sixteen_bits else 1 if image.mode == "F" and values.max() < 2 else 255
    if not -0.1 * white <= values.min() <= values.max() < 2 * white:
        raise ValueError("its values have no known range. Save it with 8 or 16 bits")
    shares = (values / white).clip(0, 1)
    inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    return Image.fromarray((255 * (1 - shares if inverted else shares)).round().astype(np.uint8))


def to_rgb(image: Image.Image, upright: bool = True) -> Image.Image:
    """Lays transparency on white, and applies the EXIF rotation if `upright`."""
    image.load()
    if image.mode.startswith("I") or image.mode == "F":
        exif, image = image.getexif(), _to_8_bits(image)
        image.getexif()[ExifTags.Base.Orientation] = exif.get(ExifTags.Base.Orientation, 1)
    if upright:
        image = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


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
            return to_rgb(image, upright)
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise DataError(f"Cannot read {name}: it is damaged, or not a known image type.") from None
    except Exception as error:  # Pillow's decoders raise many types for a damaged file.
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"Cannot read {name}: {cause}.") from error
