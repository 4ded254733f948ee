"""Running a model on the images that can test it: all but those that it trained on."""

import logging
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fbjax.classification.datasets.examples import Examples
from fbjax.classification.evaluate.predictions import Predictions, predict_examples
from fbjax.classification.provenance import Resemblance
from fbjax.data.series import find_series
from fbjax.errors import DataError, some_of
from fbjax.progress import with_progress

if TYPE_CHECKING:
    from fbjax.classification.classifier import Classifier

_log = logging.getLogger(__name__)


class NewImages(NamedTuple):
    """What a model said of them.

    Attributes:
      positions: Of each, among all that were read.
      trained_on: How many others were its very training images.
    """

    predictions: Predictions
    labelled: bool
    positions: np.ndarray
    files: list[str | None]
    keys: np.ndarray
    series: np.ndarray
    resemblance: Resemblance
    trained_on: int


def predict_new(model: "Classifier", source: Examples) -> NewImages:
    """Runs every iteration, and says what it leaves out."""
    each = with_progress(source.each, "Scoring", "images")
    found, examples = predict_examples(model.runtime, model.taxonomy, each)
    if not found:
        raise DataError(f"There is no image to use. {some_of(source.skipped, 1)}".strip())
    keys = np.array([example.key for example in examples], np.uint64)
    if not len(kept := np.flatnonzero(~np.isin(keys, model.trained_on.pixels))):
        raise DataError(
            f"The model trained on all {len(keys):,} of these images. Give it new ones. Its run's "
            "report has its score on images that it had not seen."
        )
    if trained_on := len(keys) - len(kept):
        _log.warning("Left out %d images that the model trained on.", trained_on)

    examples, keys = [examples[i] for i in kept], keys[kept]
    files, thumbnails = [x.file for x in examples], np.array([x.thumbnail for x in examples])
    labels = np.array([x.label or 0 for x in examples])
    return NewImages(
        predictions=found.take(kept),
        labelled=examples[0].label is not None,
        positions=kept,
        files=files,
        keys=keys,
        series=find_series(thumbnails, keys, labels, files, [x.series for x in examples]),
        resemblance=model.trained_on.resemblance(thumbnails),
        trained_on=trained_on,
    )
