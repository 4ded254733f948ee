"""Whether a frame differs from noise, and where, judged from the mean colours of a coarse grid."""

import numpy as np
from PIL import Image

_GRID = 32  # Cells on a side.
_SAMPLED_SIDE = 240  # So many pixels on a side average out the noise, and more only cost time.
_LEAST_CHANGE, _OVER_NOISE, _MOST_NOISE = 5, 3, 6  # Levels of 255, a factor, and levels.
_MOST_FOREGROUND = 0.4  # If more of the frame stands out, the camera or the light has moved.
_BACKGROUND_SECONDS = 20  # What stays for this long is background.


def _grid(pixels: np.ndarray) -> np.ndarray:
    stride = max(min(pixels.shape[:2]) // _SAMPLED_SIDE, 1)
    image = Image.fromarray(pixels[::stride, ::stride])
    return np.asarray(image.resize((_GRID, _GRID), Image.Resampling.BOX), np.float32)


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return abs(first - second).max(-1)


class Changes:
    """Made with a video's first frame. Call `see` with every frame."""

    def __init__(self, pixels: np.ndarray, seconds: float):
        self._previous = self._reported = self._background = _grid(pixels)
        self._standing_out = np.zeros((_GRID, _GRID))  # By how many levels.
        self._last_in_background = np.full((_GRID, _GRID), seconds, float)

    def see(self, pixels: np.ndarray, seconds: float) -> bool:
        """Whether the frame differs from the last one that did, so that a slow change adds up."""
        grid = _grid(pixels)
        noise = min(np.median(_distance(grid, self._previous)), _MOST_NOISE)
        threshold, self._previous = _LEAST_CHANGE + _OVER_NOISE * noise, grid

        distance = _distance(grid, self._background)
        is_recent = seconds - self._last_in_background < _BACKGROUND_SECONDS
        foreground = (distance > threshold) & is_recent
        if foreground.mean() > _MOST_FOREGROUND:
            foreground[:] = False
        self._standing_out = distance * foreground
        self._background = np.where(foreground[..., None], self._background, grid)
        self._last_in_background[~foreground] = seconds

        differs = bool((_distance(grid, self._reported) > threshold).any())
        if differs:
            self._reported = grid
        return differs

    def subject(self) -> np.ndarray | None:
        """The box of what stands out from a still scene, if any, in shares of each side."""
        rows, columns = np.nonzero(self._standing_out > self._standing_out.max() / 4)
        if not len(rows):
            return None
        return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / _GRID
