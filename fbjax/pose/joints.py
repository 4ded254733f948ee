"""MPII's sixteen joints, and PCKh, by which their positions are scored."""

import numpy as np
from numpy.typing import ArrayLike

from fbjax.system.errors import DataError

JOINTS = (
    *("right ankle", "right knee", "right hip", "left hip", "left knee", "left ankle"),
    *("pelvis", "thorax", "upper neck", "head top"),
    *("right wrist", "right elbow", "right shoulder", "left shoulder", "left elbow", "left wrist"),
)
MIRRORED = np.array([5, 4, 3, 2, 1, 0, 6, 7, 8, 9, 15, 14, 13, 12, 11, 10])
PARTS = {
    "head": [9],
    "shoulder": [12, 13],
    "elbow": [11, 14],
    "wrist": [10, 15],
    "hip": [2, 3],
    "knee": [1, 4],
    "ankle": [0, 5],
}
_SCORED = [*range(6), *range(8, 16)]  # All but the pelvis and the thorax.


def head_sizes(boxes: np.ndarray) -> np.ndarray:
    """MPII's measure of a head: 0.6 of the diagonal of its box [..., 4]."""
    return 0.6 * np.linalg.norm(boxes[..., 2:] - boxes[..., :2], axis=-1)


def _near(predicted: np.ndarray, truth: np.ndarray, head_boxes: np.ndarray) -> np.ndarray:
    return np.linalg.norm(predicted - truth, axis=-1) < 0.5 * head_sizes(head_boxes)[:, None]


def pckh(
    predicted: ArrayLike, truth: ArrayLike, annotated: ArrayLike, head_boxes: ArrayLike
) -> dict[str, float]:
    """The share of annotated joints that lie within 0.5 x 0.6 x the head box's diagonal.

    Args:
      predicted, truth: [N, 16, 2], as x and y in the original image.
      annotated: [N, 16].
      head_boxes: [N, 4], as x1, y1, x2, y2.

    Returns:
      A share from 0 to 1 for 'head', 'shoulder', 'elbow', 'wrist', 'hip', 'knee' and 'ankle';
      the 'mean' of 14 joints, without pelvis and thorax; and that mean 'weighted' by their counts.
      A joint that is never annotated is left out of a mean, and a part with none is NaN.
    """
    arrays = [np.asarray(x, float) for x in (predicted, truth, annotated, head_boxes)]
    guess, true, known, boxes = arrays
    count, shapes = len(np.atleast_1d(true)), [list(x.shape) for x in arrays]
    if shapes != [[count, 16, 2], [count, 16, 2], [count, 16], [count, 4]]:
        raise DataError(f"PCKh takes [N, 16, 2], [N, 16, 2], [N, 16] and [N, 4], not {shapes}.")
    known = known > 0
    if not known[:, _SCORED].any():
        raise DataError("No joint is annotated, so there is nothing to score.")
    if not (head_sizes(boxes)[known.any(-1)] > 0).all() or not np.isfinite(true[known]).all():
        raise DataError("A person with annotated joints has an empty head box or no position.")
    hits, counts = (_near(guess, true, boxes) & known).sum(0), known.sum(0)

    def mean(joints: list[int]) -> float:
        shares = [hits[joint] / counts[joint] for joint in joints if counts[joint]]
        return float(np.mean(shares)) if shares else float("nan")

    weighted = float(hits[_SCORED].sum() / counts[_SCORED].sum())
    return {part: mean(js) for part, js in PARTS.items()} | {
        "mean": mean(_SCORED),
        "weighted": weighted,
    }


def pckh_by_person(
    predicted: np.ndarray, truth: np.ndarray, annotated: np.ndarray, head_boxes: np.ndarray
) -> list[float | None]:
    """The 'weighted' `pckh` of each person alone, or None for one with no joint to score."""
    near, known = _near(predicted, truth, head_boxes)[:, _SCORED], annotated[:, _SCORED] > 0
    return [float(x[own].mean()) if own.any() else None for x, own in zip(near, known, strict=True)]
