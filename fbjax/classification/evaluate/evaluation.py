"""The scores of a trained model on labelled images."""

import dataclasses
import logging
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from fbjax.classification.datasets.examples import Examples
from fbjax.classification.evaluate.predictions import (
    ClassScore,
    Confusion,
    class_scores,
    confusions,
    most_confident_mistakes,
    predict_examples,
)
from fbjax.early_exit.promises import Request
from fbjax.early_exit.rules import COARSE, FINE, NOTHING
from fbjax.early_exit.scoring import score
from fbjax.errors import DataError, some_of

if TYPE_CHECKING:
    from fbjax.classification.classifier import Classifier

_log = logging.getLogger(__name__)


class Mistake(TypedDict):
    """An image of the class `truth` that was taken for `name`. `index` counts those scored."""

    file: str | None
    truth: str
    name: str
    confidence: float
    index: int


class PromiseCheck(TypedDict):
    """`max_drop` or `min_accuracy`, beside what these images show and its standard error.

    With no answer given, `measured` and `error` are None, and `min_accuracy` is not broken.
    """

    option: str
    promised: float
    measured: float | None
    error: float | None
    held: bool


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Made by `Classifier.evaluate`. Shares are from 0 to 1.

    `top1`, `classes`, `confusions` and `mistakes` are about each image's most probable class at
    the iteration where the options stop it.

    Attributes:
      images: How many were scored.
      top1_by_iteration, top5_by_iteration: If every image stopped at that iteration.
      coarse_top1_by_iteration: The same for the groups. None if the classes have none.
      classes: `name`, `images`, `top1` and `precision` for each class, weakest first.
      confusions: `truth`, `name` and `count` for each kind of mistake, commonest first.
      mistakes: `file`, `truth`, `name`, `confidence` and `index` for each, most confident first.
      stopped: The share of the images that stopped at each iteration.
      levels: The shares that got a 'fine' answer, a 'coarse' one and 'none'.
      mean_macs: The multiply-adds for an image.
      work_saved: The share of the work saved, against `classify` with no option.
      promise: As in `Answers`.
      checks: `option`, `promised`, `measured`, `error` and `held` for each promise.
      promise_held: Whether all held on these images. None if there was none.
      trained_on: How many of the images the model is known to have trained on.
      skipped: A line on each file or class that could not be scored.
    """

    images: int
    top1: float
    top1_by_iteration: list[float]
    top5_by_iteration: list[float]
    coarse_top1_by_iteration: list[float] | None
    classes: list[ClassScore]
    confusions: list[Confusion]
    mistakes: list[Mistake]
    stopped: list[float]
    levels: dict[str, float]
    mean_macs: float
    work_saved: float
    promise: str
    checks: list[PromiseCheck]
    promise_held: bool | None
    trained_on: int
    skipped: list[str]


def _check(option: str, promised: float, values: np.ndarray) -> PromiseCheck:
    if not len(values):
        return PromiseCheck(option=option, promised=promised, measured=None, error=None, held=True)
    mean, error = float(values.mean()), float(values.std() / np.sqrt(max(len(values) - 1, 1)))
    held = mean <= promised if option == "max_drop" else mean >= promised
    return PromiseCheck(option=option, promised=promised, measured=mean, error=error, held=held)


def _warn_of_overlap(model: "Classifier", keys: np.ndarray, promised: bool) -> int:
    """Returns how many of the images the model trained on."""
    if trained_on := int(np.isin(keys, model.trained_on.pixels).sum()):
        _log.warning(
            "Warning: the model trained on %d of these images, so its scores are too high.",
            trained_on,
        )
    if promised and model.calibration and (used := np.isin(keys, model.calibration.keys).sum()):
        _log.warning(
            "Warning: %d of these images calibrated the model, so they cannot test a promise.", used
        )
    return trained_on


def evaluate_examples(model: "Classifier", source: Examples, request: Request) -> Evaluation:
    """Scores every iteration, and what `classify` would answer under the request."""
    predictions, examples = predict_examples(model.runtime, model.taxonomy, source.each)
    if not predictions:
        raise DataError(f"There is no image to score. {some_of(source.skipped, 1)}".strip())
    policy, costs, names = model.policy(request), model.runtime.costs, model.class_names
    found, metrics = score(predictions.outcomes, policy), predictions.metrics()
    labels, classes = predictions.labels, predictions.classes[found.exits, np.arange(len(examples))]
    measured = {"max_drop": found.drops, "min_accuracy": found.answers_right}
    checks = [_check(k, x, measured[k]) for k in measured if (x := getattr(request, k)) is not None]
    mistakes = [
        Mistake(
            file=examples[i].file,
            truth=names[labels[i]],
            name=names[classes[i]],
            confidence=float(found.confidence[i]),
            index=i,
        )
        for i in most_confident_mistakes(found.right, found.confidence).tolist()
    ]
    levels = {"fine": FINE, "coarse": COARSE, "none": NOTHING}
    keys = np.array([example.key for example in examples], np.uint64)
    return Evaluation(
        images=len(examples),
        top1=float(found.right.mean()),
        top1_by_iteration=metrics["top1"],
        top5_by_iteration=metrics["top5"],
        coarse_top1_by_iteration=metrics["coarse_top1"] if model.taxonomy.group_names else None,
        classes=class_scores(labels, classes, names),
        confusions=confusions(labels, classes, names),
        mistakes=mistakes,
        stopped=(np.bincount(found.exits, minlength=len(costs.macs)) / len(examples)).tolist(),
        levels={name: float(np.mean(found.levels == level)) for name, level in levels.items()},
        mean_macs=found.mean_macs(costs),
        work_saved=found.work_saved(costs),
        promise=policy.promise,
        checks=checks,
        promise_held=all(check["held"] for check in checks) if checks else None,
        trained_on=_warn_of_overlap(model, keys, bool(checks)),
        skipped=source.skipped,
    )
