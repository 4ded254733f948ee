"""What has changed in a video, judged from the mean colours of a coarse grid of each frame."""

from typing import NamedTuple

import numpy as np

GRID = 16  # Cells on a side. A subject that fills a twentieth of the frame covers about twelve.
_LEAST_CHANGE, _OVER_NOISE = 6, 3  # Levels of 255, and times what a cell usually changes by.
_FEWEST_CELLS = 3  # A clock in a corner changes fewer.
_CUT, _OVER_MOTION = (12, 40), 4  # The mean change at a cut, in a still scene and in any.
_STILL_FRAMES, _STILL_SECONDS = 4, 0.12
_GROWTH, _SLIGHT_GROWTH, _MOST_FOREGROUND = 2, 1.25, 0.4
_BACKGROUND_SECONDS = 20  # What stays, or keeps stirring, for about this long is background.
_BINS = 4


class Change(NamedTuple):
    """How a frame differs from the one that was last looked at.

    Attributes:
      any: Whether it does, by more than noise.
      new_scene: Whether there was a cut, or a subject has come into a still scene or left it.
      where: That subject's left, top, right and bottom, in shares of each side.
      grew: Whether more of it shows.
    """

    any: bool
    new_scene: bool
    where: np.ndarray | None = None
    grew: bool = False


def colour_histogram(grid: np.ndarray) -> np.ndarray:
    """It sums to 1, and motion changes it little. A cell is shared among its nearest bins."""
    places = grid.reshape(-1, 3, 1) / 255 * (_BINS - 1)
    red, green, blue = np.maximum(1 - abs(places - np.arange(_BINS)), 0).swapaxes(0, 1)
    return ((red[:, :, None] * green[:, None]).reshape(len(red), -1).T @ blue).ravel() / len(red)


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return abs(first - second).max(-1)


def _neighbours(cells: np.ndarray) -> np.ndarray:
    """The sum over each cell's 3 x 3."""
    near = (abs(np.arange(GRID)[:, None] - np.arange(GRID)) <= 1).astype(np.float32)
    return near @ cells @ near


def _strongest_region(strength: np.ndarray) -> np.ndarray:
    """Marks the connected cells above 0 that lie around the strongest."""
    region = np.zeros((GRID, GRID), bool)
    region.flat[_neighbours(strength).argmax()] = True
    while ((grown := (_neighbours(region) > 0) & (strength > 0)) != region).any():
        region = grown
    return region


def _box_around(region: np.ndarray) -> np.ndarray:
    rows, columns = np.nonzero(region)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], "f") / GRID


class ChangeDetector:
    """Call `see` with each frame's grid [GRID, GRID, 3], and then `looked` if it was looked at."""

    def __init__(self, grid: np.ndarray, seconds: float):
        self._previous = self._looked_at = self._resting = grid
        self._seconds = self._rests_since = seconds
        self._frames_at_rest, self._motion = 0, _CUT[0] / 2
        self._stirring = np.zeros((GRID, GRID))  # Each cell's usual step, as of leaves or water.
        self._background: np.ndarray | None = None  # Only once the scene has been still.
        self._stood_out = np.zeros((GRID, GRID))  # Seconds.
        self._area = self._area_looked_at = 0

    def _is_cut(self, motion: float) -> bool:
        cut = motion > min(_CUT[0] + _OVER_MOTION * self._motion, _CUT[1])
        self._motion = (self._motion + min(motion, _CUT[0])) / 2
        return cut

    def _is_still(self, grid: np.ndarray, seconds: float, threshold: np.ndarray) -> bool:
        self._frames_at_rest += 1
        if (_distance(grid, self._resting) > threshold).sum() >= _FEWEST_CELLS:
            self._resting, self._rests_since, self._frames_at_rest = grid, seconds, 0
        long_enough = seconds - self._rests_since >= _STILL_SECONDS
        return long_enough and self._frames_at_rest >= _STILL_FRAMES

    def _subject(self, grid: np.ndarray, elapsed: float, threshold: np.ndarray) -> np.ndarray:
        """Marks the cells of what stands out from the background, which it brings up to date."""
        if self._background is not None:
            stands_out = (distance := _distance(grid, self._background)) > threshold
            self._stood_out = (self._stood_out + elapsed) * stands_out
            # A subject that was taken in little by little would leave a ghost when it went.
            rates = np.where(stands_out, self._stood_out > _BACKGROUND_SECONDS, min(elapsed, 1))
            self._background = self._background + rates[..., None] * (grid - self._background)
            if stands_out.mean() <= _MOST_FOREGROUND:
                stands_out &= distance > distance.max() / 4  # Or a faint shadow would count.
                region = _strongest_region(distance * stands_out)
                return region & (region.sum() >= _FEWEST_CELLS)
            self._background = None  # The camera or the light has moved.
        return np.zeros((GRID, GRID), bool)

    def see(self, grid: np.ndarray, seconds: float) -> Change:
        """Takes the next frame."""
        step, elapsed = _distance(grid, self._previous), seconds - self._seconds
        self._previous, self._seconds = grid, seconds
        if self._is_cut(float(step.mean())):
            self._resting, self._rests_since, self._frames_at_rest = grid, seconds, 0
            self._background, self._area = None, 0
            self._stirring[:] = 0
            return Change(True, True)
        threshold = _LEAST_CHANGE + _OVER_NOISE * np.maximum(np.median(step), self._stirring)
        rate = min(elapsed / _BACKGROUND_SECONDS, 1)
        self._stirring += rate * (np.minimum(step, threshold) - self._stirring)

        changed = (_distance(grid, self._looked_at) > threshold).sum() >= _FEWEST_CELLS
        if (still := self._is_still(grid, seconds, threshold)) and self._background is None:
            self._background = grid
        self._area = (subject := self._subject(grid, elapsed, threshold)).sum()
        less, more = sorted((self._area, self._area_looked_at))
        new_scene = changed and (still or more > _GROWTH * less)
        where = _box_around(subject) if self._area else None
        grew = self._area > _SLIGHT_GROWTH * self._area_looked_at
        return Change(bool(changed), bool(new_scene), where, bool(grew))

    def looked(self) -> None:
        """Later frames are compared with this one, so that a slow change adds up."""
        self._looked_at, self._area_looked_at = self._previous, self._area
