"""How a photo of any shape becomes a square."""

import dataclasses
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from fbjax.data.image_files import open_image
from fbjax.system.errors import require
from fbjax.system.settings import Settings

Box = tuple[int, ...]  # Left, top, right and bottom, in the upright photo's pixels.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Framing(Settings):
    """By default, a photo's largest central square is resized to `size`.

    Attributes:
      stretch: Stretch the whole photo to the square instead.
      window: The side of the square's centre, if the network sees only that. The window is then
        exactly what timm gets by resizing the short side to `size` and cropping.
      resample: Pillow's filter.
      looks_closer: Whether the last iteration sees a box of the photo, in the place of the square.
    """

    size: int
    stretch: bool = False
    window: int = 0
    resample: str = "bicubic"
    looks_closer: bool = dataclasses.field(default=False, repr=False)  # It changes no square.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.window <= self.size, f"A crop of {self.window} exceeds {self.size}.")
        require(hasattr(Image.Resampling, self.resample.upper()), f"No filter {self.resample}.")

    @property
    def side(self) -> int:
        """The side of what the network sees."""
        return self.window or self.size

    @property
    def margin(self) -> int:
        """Where that starts in the square."""
        return round((self.size - self.side) / 2)

    @property
    def decode_at_least(self) -> int:
        """How far a large photo may be scaled down while it is decoded."""
        return (2 if self.window else 8) * self.size  # A backbone's squares are large already.

    def box(self, size: tuple[int, int]) -> Box:
        """The part of a photo of this width and height that the network sees."""
        width, height = size if self.stretch else (min(size),) * 2
        share = self.side / self.size
        left, top = round((size[0] - share * width) / 2), round((size[1] - share * height) / 2)
        return left, top, left + max(round(share * width), 1), top + max(round(share * height), 1)

    def fit(self, image: Image.Image) -> np.ndarray:
        """An RGB image as uint8 [size, size, 3]."""
        square, resample = (self.size, self.size), Image.Resampling[self.resample.upper()]
        if self.stretch:
            return np.asarray(image.resize(square, resample))
        if not self.window:
            return np.asarray(ImageOps.fit(image, square, resample))
        # Resizing a box spares the memory that all of a panorama would take.
        old = np.array(image.size)
        new = old * self.size // old.min()
        start = (np.round((new - self.window) / 2) - self.margin).clip(0, new - self.size)
        (left, top), (right, bottom) = start * old / new, (start + self.size) * old / new
        return np.asarray(image.resize(square, resample, (left, top, right, bottom)))

    def read(self, file: str | Path | BinaryIO) -> np.ndarray:
        """Reads an upright RGB square."""
        return self.fit(open_image(file, self.decode_at_least))
