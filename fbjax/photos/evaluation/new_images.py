"""Running a model on the images that can test it: all but those that it trained on."""

import itertools
import logging
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from fbjax.classification.model import TrainedClassifier
from fbjax.classification.provenance import Resemblance
from fbjax.inference.early_exit.rules import Policy
from fbjax.inference.early_exit.runtime import Runtime, StepOutput
from fbjax.inference.early_exit.scheduler import by_image
from fbjax.inference.predictions import Predictions
from fbjax.inference.taxonomy import Taxonomy
from fbjax.photos.datasets.finding_series import find_series
from fbjax.photos.evaluation.examples import Example, Examples
from fbjax.system.errors import DataError, some_of
from fbjax.system.progress import with_progress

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


def predict_examples(
    runtime: Runtime, taxonomy: Taxonomy, examples: Iterator[Example]
) -> tuple[Predictions | None, list[Example]]:
    """Runs every iteration. An example without a label takes the last one's class for it.

    Returns:
      None if there is no example, and the examples without their pixels.
    """
    examples, ahead = itertools.tee(examples)
    every, parts, done = Policy(tuple(range(len(runtime.costs.macs)))), [], list[Example]()
    for part in by_image(runtime, (x.photo for x in ahead if x.photo), every):
        look = StepOutput.stack([StepOutput.stack(looks) for looks in part], axis=1)
        batch = list(itertools.islice(examples, len(part)))
        labels = None if batch[0].label is None else np.array([x.label for x in batch])
        parts.append(Predictions.of(look, labels, taxonomy))
        done += (example._replace(photo=None) for example in batch)
    return jax.tree.map(lambda *each: np.concatenate(each, -1), *parts) if parts else None, done


def predict_new(model: TrainedClassifier, source: Examples) -> NewImages:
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
