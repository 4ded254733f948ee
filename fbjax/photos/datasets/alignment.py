"""Whether two thumbnails show one photo: they are aligned, and must then match in every place.

A perceptual hash would see mostly the background, and so join the photos of a fixed camera.
"""

from typing import NamedTuple

import numpy as np

from fbjax.data.perceptual_hash import SIDE

_BLUR = 0.7  # Cells. It hides the aliasing that would differ between two crops.
_MEAN_ERROR, _WORST_ERROR = 0.1, 0.35  # Of the contrast.
_LEAST_ERROR, _OVER_USUAL = 2, 3  # Levels of 255, and times the error that 90% of cells are under.
_BRIGHT = 150  # Such a cell may hold pixels that a longer exposure has clipped.
_MOST_EXPOSURE = (0.35, 40)  # The change in the gain, and in the black level.
_CELLS = np.arange(SIDE, dtype=np.float32)
_PLACES = np.linspace(-1, 1, SIDE, dtype=np.float32)


def _resampled(images: np.ndarray, moves: np.ndarray) -> list[np.ndarray]:
    """Images [N, C, S, S], blurred and read at moved rows and columns, and their two slopes."""
    offsets = _CELLS - (_CELLS + moves)[..., None]
    weights = np.exp(-np.minimum(np.square(offsets / _BLUR) / 2, 30))
    weights /= weights.sum(-1, keepdims=True)
    slopes = weights * (offsets - (weights * offsets).sum(-1, keepdims=True)) / _BLUR**2
    rows, row_slopes = weights[:, :1] @ images, slopes[:, :1] @ images
    columns, column_slopes = weights[:, 1:].swapaxes(2, 3), slopes[:, 1:].swapaxes(2, 3)
    return [rows @ columns, row_slopes @ columns, rows @ column_slopes]


class Aligned(NamedTuple):
    """Pairs, after one was moved onto the other. The first three are [N, 3, S, S].

    Attributes:
      clipped: How much error a change of exposure may have left, where it made pixels white.
      plausible: [N], whether the move and that change are small.
    """

    error: np.ndarray
    slopes: np.ndarray
    clipped: np.ndarray
    contrast: np.ndarray
    plausible: np.ndarray


def align(first: np.ndarray, second: np.ndarray) -> Aligned:
    """For pairs of thumbnails, by the method of Lucas and Kanade (1981)."""
    first, second = (x.astype(np.float32).transpose(0, 3, 1, 2) for x in (first, second))
    count, y, x = len(first), _PLACES[:, None], _PLACES
    coloured, *own_slopes = _resampled(first, moves := np.zeros((count, 2, SIDE), np.float32))
    grey = coloured.mean(1, keepdims=True), second.mean(1, keepdims=True)
    for wanted, moving in (grey, grey, grey, (coloured, second)):  # Grey is a third of the work.
        image, down, across = _resampled(moving, moves)
        # Near an edge, a crop has lost some of what the other image has.
        edge = np.minimum(*(np.minimum(z, SIDE - 1 - z) for z in (_CELLS, _CELLS + moves)))
        shared = (edge >= 1) | (abs(moves) < 0.05)
        shared = shared[:, :1, :, None] & shared[:, 1:, None, :]
        # What a shift and a stretch on each axis would add, then a turn, and then the exposure.
        terms = [down, down * y, across, across * x, down * x, across * y, image]
        terms = (np.stack([*terms, np.ones_like(image)], 1) * shared[:, None]).reshape(count, 8, -1)
        error = ((wanted - image) * shared).reshape(count, -1, 1)
        step = np.linalg.solve(terms @ terms.swapaxes(1, 2) + np.eye(8, dtype="f"), terms @ error)
        moves = (moves + step[:, [0, 2]] + step[:, [1, 3]] * _PLACES).clip(-SIDE / 4, SIDE / 4)
    exposure = abs(step[:, 6:, 0])
    return Aligned(
        error=(error[..., 0] - (step * terms).sum(1)).reshape(image.shape),
        slopes=np.minimum(np.hypot(down, across), np.hypot(*own_slopes)),
        clipped=255 * exposure[:, 0, None, None, None] * (np.maximum(image, coloured) > _BRIGHT),
        contrast=coloured.std((2, 3)).mean(1),
        plausible=(abs(moves).max((1, 2)) <= SIDE / 8) & (exposure < _MOST_EXPOSURE).all(1),
    )


def match(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Which pairs of thumbnails look the same once they are aligned."""
    error, slopes, clipped, contrast, plausible = (
        abs(x).reshape(len(first), -1) for x in align(first, second)
    )
    # Resampling errs most where both images have an edge. A new subject is an outlier elsewhere.
    usual = np.quantile(error, 0.9, 1, keepdims=True)
    allowed = _LEAST_ERROR + _OVER_USUAL * usual + slopes * np.minimum(usual / 4, 0.1)
    allowed = np.minimum(allowed, _WORST_ERROR * contrast) + clipped
    close = np.sqrt(np.square(error).mean(1, keepdims=True)) < _MEAN_ERROR * contrast
    return ((error <= allowed) & close & plausible).all(1)
