"""Calibrating a trained model on new images."""

import logging

import numpy as np

from fbjax.classification.model import TrainedClassifier
from fbjax.data.series import one_of_each
from fbjax.inference.early_exit.promises import Calibration
from fbjax.photos.evaluation.examples import Examples
from fbjax.photos.evaluation.new_images import NewImages, predict_new
from fbjax.system.errors import DataError

_log = logging.getLogger(__name__)


def _independent(found: NewImages) -> np.ndarray:
    """The positions of the images that may back a promise. A wrong guess only makes them fewer."""
    new = np.flatnonzero(~found.resemblance.near_copy)
    if not len(new):
        raise DataError(
            f"All {len(found.keys):,} of these images look like copies of training images, so they "
            "can back no promise. Give the model new ones."
        )
    if copies := len(found.keys) - len(new):
        _log.warning("Left out %d images that look like copies of training images.", copies)
    kept = new[one_of_each(found.series[new], found.keys[new])]
    if len(kept) < len(new):
        _log.warning(
            "These %d images are %d series, and each series counts once. If they show different "
            "things, number them in a column 'series' of --labels.",
            *(len(new), len(kept)),
        )
    return kept


def calibration_on(model: TrainedClassifier, source: Examples) -> Calibration:
    """How the model does on those of these images that are new to it."""
    model = model.for_request()
    found, old = predict_new(model, source), model.calibration
    kept = _independent(found)
    for line in source.skipped:
        _log.warning("Skipped: %s", line)
    if old and old.labelled and not found.labelled:
        _log.warning(
            "Warning: %s unlabelled images are about to replace a calibration on %s labelled ones, "
            "which min_accuracy needs. To keep min_accuracy, calibrate on labelled images.",
            *(f"{len(kept):,}", f"{old.outcomes.images:,}"),
        )
    if old and old.other_precision and old._replace(other_precision=False).backs_promises:
        _log.warning("Warning: this replaces the calibration for --precision=%s.", old.precision)
    outcomes = found.predictions.outcomes.take(kept)
    return Calibration(outcomes, found.labelled, keys=found.keys[kept], precision=model.precision)
