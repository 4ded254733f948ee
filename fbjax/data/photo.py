"""A photo as a classifier holds it: its square, and the way back to its own pixels."""

import dataclasses
import io
import math
from pathlib import Path

import numpy as np
from PIL import Image

from fbjax.data.framing import Box, Framing
from fbjax.data.image_files import full_size, open_image, read_bytes

# A file that is yet to be decoded, or uint8 [H, W, 3].
Item = Path | io.BytesIO | np.ndarray
_MARGIN = 1.05
_LEAST_SHARE = 0.2  # Of the short side. One cell of a small look cannot be placed more exactly.


def box_around(where: np.ndarray, size: tuple[int, int]) -> Box:
    """A square in a photo of this size, as far as it fits, around a box in shares of each side."""
    low, high = np.reshape(np.round(where.astype(float), 4), (2, 2)) * size
    wanted = max(_MARGIN * (high - low).max(), _LEAST_SHARE * min(size), 1)
    sides = np.minimum(round(wanted), size)
    start = np.round((low + high - sides) / 2).astype(int).clip(0, size - sides)
    return (*start.tolist(), *(start + sides).tolist())


def photo_size(source: Path | Image.Image) -> tuple[int, int]:
    """The width and height of the upright photo."""
    if isinstance(source, Image.Image):
        return source.size
    return full_size(open_image(source, at_least=1))


def _decoded(source: Path | bytes | Image.Image, at_least: int) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    return open_image(io.BytesIO(source) if isinstance(source, bytes) else source, at_least)


def cut(
    source: Path | bytes | Image.Image, size: tuple[int, int], box: Box, framing: Framing
) -> np.ndarray:
    """The box of a photo of this size, as uint8 [framing.size, framing.size, 3]."""
    shortest = min(box[2] - box[0], box[3] - box[1])
    image = _decoded(source, math.ceil(min(size) * framing.size / shortest))
    scaled = np.multiply(box, 2 * image.size) / (2 * size)
    resample = Image.Resampling[framing.resample.upper()]
    return np.asarray(image.resize((framing.size,) * 2, resample, tuple(scaled)))


@dataclasses.dataclass(frozen=True, slots=True)
class Photo:
    """A file is decoded again for a closer look, so that no large photo waits in memory.

    Attributes:
      square: uint8 [size, size, 3].
      size: The width and height of the upright photo.
      source: None if the model never looks closer.
    """

    square: np.ndarray
    size: tuple[int, int]
    framing: Framing
    source: Path | bytes | Image.Image | None = None

    @property
    def frame(self) -> Box:
        """What the network sees in the square."""
        return self.framing.box(self.size)

    @property
    def nbytes(self) -> int:
        """About how much memory it holds."""
        if isinstance(self.source, Image.Image):
            return self.square.nbytes + 4 * math.prod(self.source.size)
        return self.square.nbytes + (len(self.source) if isinstance(self.source, bytes) else 0)

    def closer(self, where: np.ndarray) -> tuple[np.ndarray, Box]:
        """A square of the photo's own pixels, around a box in shares of each side, and its box."""
        assert self.source
        box = box_around(where, self.size)
        return cut(self.source, self.size, box, self.framing), box


def open_photo(item: Item, framing: Framing) -> tuple[Photo, Image.Image]:
    """Also returns the whole image, which may have been scaled down."""
    if isinstance(item, np.ndarray):
        image = Image.fromarray(item)
        spare = round(min(image.size) * _LEAST_SHARE / framing.size)  # Pixels that no box needs.
        source = image.reduce(max(spare, 1)) if framing.looks_closer else None
        return Photo(framing.fit(image), image.size, framing, source), image
    if framing.looks_closer and isinstance(item, Path) and not item.is_file():
        item = io.BytesIO(read_bytes(item))  # A pipe can be read only once.
    image = open_image(item, framing.decode_at_least)
    file = item.absolute() if isinstance(item, Path) else item.getvalue()
    kept = file if framing.looks_closer else None
    return Photo(framing.fit(image), full_size(image), framing, kept), image


def read_photo(item: Item | Photo, framing: Framing) -> Photo:
    """An image as a classifier takes it."""
    if isinstance(item, Photo):
        return item
    fits = isinstance(item, np.ndarray) and item.shape[:2] == (framing.size, framing.size)
    if fits and not framing.looks_closer:
        return Photo(item, (framing.size, framing.size), framing)  # type: ignore[arg-type]
    return open_photo(item, framing)[0]
