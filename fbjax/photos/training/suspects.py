"""Training images that may be mislabelled: those that cross-validation names otherwise."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fbjax.classification.model import TrainedClassifier
from fbjax.classification.probes import small_copies
from fbjax.classification.results import FittedClassifier
from fbjax.data.image_set import ImageSet
from fbjax.system.paths import without_folders

_SHOWN, _LOOKALIKES = 6, 3


class CrossValidated(NamedTuple):
    """The last iteration's features of each training image, and the logits from the other folds.

    `where` is what a closer look was pointed to.
    """

    features: np.ndarray
    logits: np.ndarray
    where: np.ndarray | None = None


def _with_lookalikes(position: int, features: np.ndarray, images: ImageSet) -> list[int]:
    """It, and then the photos that are nearest to it, those of other series first."""
    series = images.series_numbers()
    order = np.lexsort((-(features @ features[position]), series == series[position]))
    return [position, *order[order != position][:_LOOKALIKES]]


def find_suspects(
    found: CrossValidated, images: ImageSet, names: Sequence[str]
) -> tuple[list[dict[str, Any]], dict[str, np.ndarray]]:
    """A row for each, likeliest first, and for the report the first few beside their lookalikes."""
    labels, classes = images.labels, found.logits.argmax(-1)
    margins = found.logits.max(-1) - found.logits[np.arange(len(labels)), labels]
    ranked = np.argsort(-margins, kind="stable")[: np.count_nonzero(margins)].tolist()
    rows = [
        {
            "file": None if images.files is None else images.files[i],
            "truth": names[labels[i]],
            "name": names[classes[i]],
            "index": i,
        }
        for i in ranked
    ]
    if not ranked:
        return rows, {}
    features = found.features.astype(np.float32)
    features /= np.linalg.norm(features, axis=1, keepdims=True) + 1e-12
    shown = np.array([_with_lookalikes(i, features, images) for i in ranked[:_SHOWN]])
    pixels = small_copies(images, shown.ravel(), found.where)
    pixels = pixels.reshape(*shown.shape, *pixels.shape[1:])
    return rows, {"suspect_images": pixels, "suspect_labels": labels[shown]}


class FittedWithSuspects(NamedTuple):
    """A fitted classifier, with what the other folds made of each of its training images."""

    fitted: FittedClassifier
    held_out: CrossValidated

    @property
    def model(self) -> TrainedClassifier:
        return self.fitted.model

    def score(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        results, samples = self.fitted.score()
        rows, shown = find_suspects(self.held_out, self.fitted.train, self.model.class_names)
        for row in rows:
            row["file"] = row["file"] and without_folders(row["file"], self.fitted.data.sources)
        first_look = "first" in self.model.variables["params"]
        return results | {"suspects": rows, "first_look": first_look}, samples | shown
