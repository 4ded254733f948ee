"""A few frames of a video, in the place of photos. Each has a name such as clip.mp4#t=1.250."""

import functools
import hashlib
import os
import re
from pathlib import Path

import numpy as np
from PIL import Image

from fbjax.data.framing import Framing
from fbjax.data.image_files import is_video, read_bytes, reporting_faults
from fbjax.data.perceptual_hash import thumbnail
from fbjax.data.photo import Item, Photo, open_photo
from fbjax.photos.video.decoding import frame_at, held_seconds

# The middle one is first, since it alone is scored. More would add little, as they are alike.
_PLACES = [(place + 0.5) / 7 for place in (3, 0, 1, 2, 4, 5, 6)]


def frames_of(file: Path) -> list[Path]:
    """Evenly spaced frames of a video. A photo stands for itself."""
    if not is_video(file):
        return [file]
    length = held_seconds(file)
    return [*dict.fromkeys(Path(f"{file}#t={place * length:.3f}") for place in _PLACES)]


def _clip_and_time(file: Path) -> tuple[Path, float | None]:
    found = re.fullmatch(r"(.+)#t=(\d+\.\d+)", str(file), re.DOTALL)
    if found and is_video(Path(found[1])) and not os.path.exists(file):
        return Path(found[1]), float(found[2])
    return file, None


def file_of(file: Path) -> Path:
    """The video that holds a frame, or else the file itself."""
    return _clip_and_time(file)[0]


def as_still(file: Path) -> Path | np.ndarray:
    """A frame's pixels, or else the file itself."""
    clip, seconds = _clip_and_time(file)
    return file if seconds is None else frame_at(clip, seconds)


def with_thumbnail(item: Item, framing: Framing) -> tuple[Photo, np.ndarray]:
    """`read_photo`, for a frame too, and the whole image's `thumbnail`."""
    photo, image = open_photo(as_still(item) if isinstance(item, Path) else item, framing)
    return photo, thumbnail(image)


def still_source(file: Path) -> Path | Image.Image:
    """A photo or a frame, as `photo_size` and `cut` take it."""
    still = as_still(file)
    return Image.fromarray(still) if isinstance(still, np.ndarray) else still


@functools.lru_cache(1024)
def _digest(clip: Path, *state: int) -> bytes:
    digest = hashlib.sha256()
    with clip.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.digest()


def content_of(file: Path) -> bytes:
    """What tells a photo or a frame from any other, wherever its file lies."""
    clip, seconds = _clip_and_time(file)
    if seconds is None:
        return read_bytes(file)
    with reporting_faults(str(clip)):
        status = clip.stat()
        return _digest(clip.absolute(), status.st_size, status.st_ctime_ns) + b"%f" % seconds
