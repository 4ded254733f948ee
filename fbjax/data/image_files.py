"""Finding and reading image files as people save them."""

import contextlib
import errno
import functools
import logging
import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from PIL import Image

from fbjax.data.rgb import to_rgb
from fbjax.errors import DataError

_log = logging.getLogger(__name__)
MAX_PIXELS = 120_000_000
# Pillow knows more formats, but hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "BMP", "GIF", "TIFF", "PPM")
_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif"}
_SUFFIXES |= {".tiff", ".ppm", ".pgm", ".pbm", ".heic", ".heif", ".hif"}
# These may pass, as when a network drive drops out, and a skipped image is skipped for good.
_TRANSIENT_ERRNOS = (errno.EIO, errno.ENOTCONN, errno.ESTALE, errno.ETIMEDOUT, errno.EMFILE)
_IGNORE_PILLOW = ("ignore", None, Warning, re.compile(r"PIL\.|pillow_heif"), 0)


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
        elif unlisted is not None and not path.exists():
            unlisted.append(f"The link {display_name(str(path))} leads nowhere.")


def expand_folders(inputs: Iterable[str], skipped: list[str]) -> Iterator[Path]:
    """The files, and the images below the folders. An empty folder gets a line in `skipped`."""
    for given in map(Path, inputs):
        found = False
        for path in find_images(given, skipped) if given.is_dir() else [given]:
            found = True
            yield path
        if not found:
            skipped.append(f"{display_name(str(given))} holds no image files.")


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


@contextlib.contextmanager
def reporting_faults(name: str) -> Iterator[None]:
    """Reports any failure to decode an image as a `DataError`, and hides Pillow's warnings."""
    # They are about odd metadata, and size. `catch_warnings` is not safe among threads.
    filters: Any = warnings.filters
    filters.insert(0, _IGNORE_PILLOW)
    try:
        yield
    except Image.DecompressionBombError:
        raise DataError(
            f"{name} has more than {MAX_PIXELS:,} pixels. Scale it down first."
        ) from None
    except Image.UnidentifiedImageError:
        raise DataError(f"Cannot read {name}: it is damaged, or not a known image type.") from None
    except Exception as error:  # Pillow's decoders raise many types for a damaged file.
        cause = getattr(error, "strerror", None) or str(error).strip()
        raise DataError(f"Cannot read {name}: {cause.rstrip('.')}.") from error
    finally:
        if _IGNORE_PILLOW in filters:
            filters.remove(_IGNORE_PILLOW)


@functools.cache
def _known_formats() -> list[str]:
    Image.init()
    with contextlib.suppress(ImportError):  # An export may run without this plugin.
        import pillow_heif

        pillow_heif.register_heif_opener()
    return [name for name in _FORMATS if name in Image.OPEN]


def open_image(
    file: str | Path | BinaryIO, at_least: int | None = None, upright: bool = True
) -> Image.Image:
    """Decodes an image as RGB. Transparency is laid on white.

    Args:
      at_least: A large image may come back scaled down as far as this size, to save time.
      upright: Apply the EXIF rotation. Annotations refer to the pixels as they are stored.
    """
    name = display_name(str(file)) if isinstance(file, str | Path) else "an image"
    with reporting_faults(name), Image.open(file, formats=_known_formats()) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if at_least and image.format != "HEIF":
            image.draft(None, (at_least, at_least))
        # A phone's second picture is a preview or a depth map.
        if getattr(image, "is_animated", False) and image.format not in ("MPO", "HEIF"):
            _log.warning("Warning: %s has several frames. Only the first is used.", name)
        return to_rgb(image, name, at_least, upright)
