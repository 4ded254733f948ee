"""64 bits by which a photo's near-copies are guessed, where its pixels may not be kept.

The bits are the signs of the lowest frequencies of the grey thumbnail. They see little of a small
subject, so all the photos of a fixed camera have nearly one hash.
"""

import numpy as np
from PIL import Image

SIDE = 24
_FREQUENCIES = 8
# The share of each edge that a hash leaves out. A query also tries the others, to undo a crop.
_MARGINS = (0.08, 0.04, 0.12)
_MOST_DIFFERENT_BITS = 10


def thumbnail(image: Image.Image) -> np.ndarray:
    """A whole RGB image as uint8 [SIDE, SIDE, 3], whatever its shape."""
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC))


def perceptual_hashes(thumbnails: np.ndarray, margin: float = _MARGINS[0]) -> np.ndarray:
    """uint64 [N]."""
    width = 1 - 2 * margin
    places = ((np.arange(SIDE) + 0.5) / SIDE - margin) / width
    inside = np.clip(np.minimum(places, 1 - places) * width * SIDE + 0.5, 0, 1)
    waves = np.cos(np.pi * np.outer(range(_FREQUENCIES), places)) * inside
    grey = thumbnails.mean(-1)
    grey -= grey.mean((1, 2), keepdims=True)
    bits = (waves @ grey @ waves.T).reshape(len(grey), _FREQUENCIES**2) > 0
    bits[:, 0] = False  # The mean has been taken away, so its sign is noise.
    return np.packbits(bits, axis=1).view("<u8")[:, 0]


def resembles(thumbnails: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """[N, M], whether each thumbnail looks like the photo of each hash, or like its mirror."""
    found = np.zeros((len(thumbnails), len(hashes)), bool)
    for shown in (thumbnails, thumbnails[:, :, ::-1]):
        for margin in _MARGINS:
            different = perceptual_hashes(shown, margin)[:, None] ^ hashes
            found |= np.bitwise_count(different) <= _MOST_DIFFERENT_BITS
    return found
