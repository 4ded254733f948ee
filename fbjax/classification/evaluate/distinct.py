"""Running a model on the images that can test it: those new to it, with copies counted once."""

import logging
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fbjax.classification.datasets.examples import Examples
from fbjax.classification.evaluate.predictions import Predictions, predict_examples
from fbjax.data.near_copies import group_versions
from fbjax.errors import DataError, some_of
from fbjax.progress import with_progress

if TYPE_CHECKING:
    from fbjax.classification.classifier import Classifier

_log = logging.getLogger(__name__)


class Distinct(NamedTuple):
    """The images that count.

    Attributes:
      positions, files, keys: Of each, among all that were read.
      trained_on: How many others were training images, or near-copies of them.
      copies: How many others were near-copies of these.
    """

    predictions: Predictions
    labelled: bool
    positions: np.ndarray
    files: list[str | None]
    keys: np.ndarray
    trained_on: int
    copies: int


def predict_distinct(model: "Classifier", source: Examples) -> Distinct:
    """Runs every iteration, and says what it leaves out."""
    each = with_progress(source.each, "Scoring", "images")
    found, examples = predict_examples(model.runtime, model.taxonomy, each)
    if not found:
        raise DataError(f"There is no image to use. {some_of(source.skipped, 1)}".strip())
    keys = np.array([example.key for example in examples], np.uint64)
    thumbnails = np.array([example.thumbnail for example in examples])
    groups = group_versions(thumbnails, keys, (example.file for example in examples))
    seen = np.isin(groups, groups[model.trained_on.resembles(keys, thumbnails)])
    if seen.all():
        raise DataError(
            f"The model trained on all {len(keys):,} of these images, or on near-copies of them. "
            "Give it new ones. Its run's report has its score on images that it had not seen."
        )
    kept = np.flatnonzero((groups == np.arange(len(groups))) & ~seen)
    if trained_on := int(seen.sum()):
        _log.warning("Left out %d images that the model trained on, or near-copies.", trained_on)
    if copies := len(groups) - trained_on - len(kept):
        _log.warning("Left out %d near-copies of other images, so that each counts once.", copies)
    files, labelled = [examples[i].file for i in kept], examples[0].label is not None
    return Distinct(found.take(kept), labelled, kept, files, keys[kept], trained_on, copies)
