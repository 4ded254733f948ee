"""Calibrating a trained model on new images."""

import collections
import logging
from typing import TYPE_CHECKING

import numpy as np

from fbjax.classification.datasets.examples import Example, Examples
from fbjax.classification.evaluate.predictions import predict_examples
from fbjax.early_exit.promises import Calibration
from fbjax.errors import DataError

if TYPE_CHECKING:
    from fbjax.classification.classifier import Classifier

_log = logging.getLogger(__name__)


def calibration_on(model: "Classifier", source: Examples) -> Calibration:
    """How the model does on these images, less any that it trained on."""
    known, counts = set(model.trained_on.pixels.tolist()), collections.Counter[int]()

    def is_new(example: Example) -> bool:
        counts[example.key] += 1
        return example.key not in known

    found, examples = predict_examples(model.runtime, model.taxonomy, filter(is_new, source.each))
    for line in source.skipped:
        _log.warning("Skipped: %s", line)
    seen = sum(counts.pop(key) for key in counts.keys() & known)
    if not found:
        cause = f"it was trained on all {seen:,} of these" if seen else "got none"
        raise DataError(f"Calibration needs images that are new to the model, and {cause}.")
    if seen:
        _log.warning("Warning: left out %d images that the model trained on.", seen)
    if copies := counts.total() - len(counts):
        _log.warning(
            "Warning: %d of the images are copies of others. A promise needs independent ones.",
            copies,
        )
    labelled, keys = examples[0].label is not None, np.fromiter(counts, np.uint64)
    return Calibration(found.outcomes, labelled, keys=keys)
