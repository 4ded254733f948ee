"""Calibrating a trained model on new images."""

import logging
from typing import TYPE_CHECKING

from fbjax.classification.datasets.examples import Examples
from fbjax.classification.evaluate.distinct import predict_distinct
from fbjax.early_exit.promises import Calibration

if TYPE_CHECKING:
    from fbjax.classification.classifier import Classifier

_log = logging.getLogger(__name__)


def calibration_on(model: "Classifier", source: Examples) -> Calibration:
    """How the model does on those of these images that are new to it."""
    model = model.for_promises()
    found, old = predict_distinct(model, source), model.calibration
    for line in source.skipped:
        _log.warning("Skipped: %s", line)
    if old and old.labelled and not found.labelled:
        _log.warning(
            "Warning: %s unlabelled images are about to replace a calibration on %s labelled ones, "
            "which min_accuracy needs. To keep min_accuracy, calibrate on labelled images.",
            *(f"{len(found.keys):,}", f"{old.outcomes.images:,}"),
        )
    if old and old.other_precision and old._replace(other_precision=False).backs_promises:
        _log.warning("Warning: this replaces the calibration for --precision=%s.", old.precision)
    return Calibration(
        found.predictions.outcomes, found.labelled, keys=found.keys, precision=model.precision
    )
