"""The form in which a network takes its images."""

import dataclasses

import jax
import numpy as np

from fbjax.data.framing import Framing
from fbjax.data.image_set import ImageSet

_SAMPLE_PIXELS = 2**22


@dataclasses.dataclass(frozen=True, kw_only=True)
class PixelFormat(Framing):
    """The framing of the images, and each channel's mean and deviation on a scale to 255."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @classmethod
    def measure(cls, images: ImageSet) -> "PixelFormat":
        """Takes the statistics from evenly spaced images, about four million pixels in all."""
        size = images.read(np.arange(1)).shape[1]
        spacing = max(len(images) * size * size // _SAMPLE_PIXELS, 1)
        pixels = images.read(np.arange(0, len(images), spacing)).reshape(-1, 3)
        mean, deviation = pixels.mean(0).round(2), np.maximum(pixels.std(0).round(2), 1)
        return cls(size=size, mean=mean.tolist(), deviation=deviation.tolist())

    def normalize(self, images: jax.Array) -> jax.Array:
        """Maps uint8 images to their windows, in float32 of about zero mean and unit deviation."""
        if self.side < self.size:
            inside = slice(self.margin, self.margin + self.side)
            images = images[:, inside, inside]
        mean, deviation = np.array([self.mean, self.deviation], np.float32)
        return (images.astype(np.float32) - mean) / deviation
