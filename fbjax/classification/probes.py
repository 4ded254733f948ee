"""Looks inside a trained classifier, for the report: the paper's Figures 7 and 8, and its mistakes.

The images and classes of the figures depend on the data alone, so runs can stand side by side.
"""

import json
import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from fbjax.data.image_files import open_image
from fbjax.data.image_set import ImageSet
from fbjax.data.photo import box_around
from fbjax.inference.predictions import Predictions, most_confident_mistakes
from fbjax.inference.taxonomy import Taxonomy
from fbjax.system.errors import DataError

_QUERIES, _CLASSES, _PER_CLASS, _THUMBNAIL = 5, 5, 20, 64
_MISTAKES, _OF_A_FILE = 12, 192


def _directions(features: np.ndarray) -> np.ndarray:
    """Centred and of unit length at each depth, so that depths differ by more than their scale."""
    centred = features - features.mean(1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=-1, keepdims=True), 1e-12)


def neighbours(features: np.ndarray, images: ImageSet, taxonomy: Taxonomy) -> dict[str, np.ndarray]:
    """Figure 7: a few queries, and the nearest other image by the features [T, N, C] of each depth.

    Returns:
      Arrays [query, 1 + T], of which column 0 is the query. A neighbour's kinship is 2 if it has
      the query's class, 1 if only its group, and otherwise 0.
    """
    queries = np.random.RandomState(0).permutation(len(images))[:_QUERIES]
    directions = _directions(features)
    likeness = directions[:, queries] @ directions.swapaxes(1, 2)
    likeness[:, np.arange(len(queries)), queries] = -np.inf
    shown = np.column_stack([queries, likeness.argmax(-1).T])
    pixels, labels = images.read(shown.ravel()), images.labels[shown]
    spacing, groups = -(-pixels.shape[1] // _THUMBNAIL), taxonomy.coarse_of[labels]
    small = pixels[:, ::spacing, ::spacing]
    return {
        "neighbour_images": small.reshape(*shown.shape, *small.shape[1:]),
        "neighbour_labels": labels,
        "neighbour_kinship": (labels == labels[:, :1]).astype(int) + (groups == groups[:, :1]),
    }


def timed_tsne(features: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Figure 8: one embedding [T, n, 2] of a few classes' images at all depths together."""
    from sklearn.manifold import TSNE  # Slow to import.

    classes = np.random.RandomState(0).permutation(np.unique(labels))[:_CLASSES]
    chosen = np.concatenate([np.flatnonzero(labels == label)[:_PER_CLASS] for label in classes])
    points = _directions(features)[:, chosen].reshape(-1, features.shape[-1])
    if len(chosen) < 4:
        return {}
    tsne = TSNE(perplexity=min(30, len(points) / 4), init="random", max_iter=500, random_state=0)
    embedded = tsne.fit_transform(points).reshape(len(features), len(chosen), 2)
    return {"tsne_points": embedded, "tsne_labels": labels[chosen]}


def _with_box(image: Image.Image, where: np.ndarray | None) -> Image.Image:
    width, height = (math.ceil(_OF_A_FILE * side / max(image.size)) for side in image.size)
    small = image.resize((width, height))
    if where is not None:
        left, top, right, bottom = box_around(where, small.size)
        ImageDraw.Draw(small).rectangle((left, top, right - 1, bottom - 1), None, "#FFD700", 2)
    return small


def small_copies(
    images: ImageSet, positions: np.ndarray, where: np.ndarray | None = None
) -> np.ndarray:
    """These images for the report, in their own shapes, each with the box of any closer look."""
    if images.files is None:
        side = min((pixels := images.read(positions)).shape[1], 2 * _THUMBNAIL)
        return np.array([Image.fromarray(x).resize((side, side)) for x in pixels])
    squares = np.full((len(positions), _OF_A_FILE, _OF_A_FILE, 3), 255, np.uint8)
    for square, i in zip(squares, positions, strict=True):
        try:
            image = open_image(images.files[i], at_least=_OF_A_FILE)
        except DataError:  # It is a frame of a video, or the file has gone since.
            image = Image.fromarray(images.read(np.array([i]))[0])
        small = _with_box(image, None if where is None else where[i])
        left, top = ((_OF_A_FILE - side) // 2 for side in small.size)
        square[top : top + small.height, left : left + small.width] = np.asarray(small)
    return squares


def mistakes(
    predictions: Predictions, images: ImageSet, where: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Each image's label, last answer and series, and the most confident mistakes."""
    found, confidences = predictions.classes[-1], predictions.outcomes.fine_confidence[-1]
    arrays = {"test_labels": images.labels, "test_answers": found}
    arrays["test_series"] = images.series_numbers()
    if not len(shown := most_confident_mistakes(found == images.labels, confidences)[:_MISTAKES]):
        return arrays
    arrays["mistake_images"] = small_copies(images, shown, where)
    arrays |= {"mistake_positions": shown, "mistake_confidences": confidences[shown]}
    if images.files is not None:
        text = json.dumps([Path(x).name for x in images.files[shown]])  # Orbax saves no strings.
        arrays["mistake_files"] = np.frombuffer(text.encode(), np.uint8)
    return arrays


def figures(features: np.ndarray, images: ImageSet, taxonomy: Taxonomy) -> dict[str, np.ndarray]:
    """What the report needs for both of the paper's figures."""
    features = np.asarray(features, np.float32)
    return neighbours(features, images, taxonomy) | timed_tsne(features, images.labels)
