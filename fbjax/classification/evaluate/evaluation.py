"""The scores of a trained model on labelled images."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from fbjax.classification.datasets.examples import OTHER, Examples
from fbjax.classification.evaluate.distinct import predict_distinct
from fbjax.classification.evaluate.predictions import (
    ClassScore,
    Confusion,
    class_scores,
    confusions,
    most_confident_mistakes,
)
from fbjax.classification.evaluate.verdicts import PromiseCheck, check_promise, interval
from fbjax.early_exit.promises import backs_early_exit
from fbjax.early_exit.request import Request
from fbjax.early_exit.rules import COARSE, FINE, NOTHING, UNKNOWN
from fbjax.early_exit.savings import score_job
from fbjax.early_exit.scoring import Outcomes, Score, score
from fbjax.errors import CalibrationError

if TYPE_CHECKING:
    from fbjax.classification.classifier import Classifier

_log = logging.getLogger(__name__)


class Mistake(TypedDict):
    """An image of the class `truth` that was taken for `name`. None stands for unknown.

    `index` counts the images that could be read.
    """

    file: str | None
    truth: str | None
    name: str | None
    confidence: float
    index: int


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Made by `Classifier.evaluate`. Shares are from 0 to 1.

    `top1`, `classes`, `confusions` and `mistakes` are about each image's most probable class at
    the iteration where the options stop it, unless it is unknown there. That is right for an image
    of another class, and wrong for the rest.

    Attributes:
      images: How many were scored.
      top1_interval: The exact 95% interval of `top1`.
      top1_by_iteration, top5_by_iteration: If every image of the model's classes stopped at that
        iteration and got a class. They are empty if there is no such image.
      coarse_top1_by_iteration: The same for the groups. None if the classes have none.
      classes: `name`, `images`, `top1`, `named` and `precision` for each class, weakest first.
      confusions: `truth`, `name` and `count` for each kind of mistake, commonest first.
      mistakes: `file`, `truth`, `name`, `confidence` and `index` for each, most confident first.
      others: How many of the images are of other classes.
      others_unknown, known_unknown: How many of those were called unknown, and of the rest.
      stopped: The share of the images that stopped at each iteration.
      levels: The shares that got a 'fine' answer, a 'coarse' one and 'none'. For a model that can
        tell, also the share that was 'unknown'.
      mean_macs: The multiply-adds for an image.
      work_saved: The share of the work saved, against `classify` with no option.
      promise: As in `Answers`.
      checks: `option`, `rests_on`, `promised`, `measured`, `error`, `interval`, `verdict` and
        `held` for each promise.
      promise_held: True if all held, and False if any was broken. Otherwise, or with none, None.
      trained_on: How many training images, and near-copies of them, were left out.
      copies: How many near-copies of the scored images were left out.
      skipped: A line on each file or class that could not be scored.
    """

    images: int
    top1: float
    top1_interval: list[float]
    top1_by_iteration: list[float]
    top5_by_iteration: list[float]
    coarse_top1_by_iteration: list[float] | None
    classes: list[ClassScore]
    confusions: list[Confusion]
    mistakes: list[Mistake]
    others: int
    others_unknown: int
    known_unknown: int
    stopped: list[float]
    levels: dict[str, float]
    mean_macs: float
    work_saved: float
    promise: str
    checks: list[PromiseCheck]
    promise_held: bool | None
    trained_on: int
    copies: int
    skipped: list[str]


def _checks(
    model: "Classifier", outcomes: Outcomes, found: Score, request: Request
) -> Iterator[PromiseCheck]:
    if max_drop := request.max_drop:
        if found.sampled.any():
            yield check_promise("max_drop", "job", max_drop, found.changed[~found.sampled])
        if backs_early_exit(model.calibration, request):  # As a server or an export would run.
            with contextlib.suppress(CalibrationError):  # They would refuse, and promise nothing.
                changed = score(outcomes, model.policy(request)).changed
                yield check_promise("max_drop", "calibration", max_drop, changed)
        elif not found.sampled.any():
            yield check_promise("max_drop", "nothing", max_drop, found.changed)
    if min_accuracy := request.min_accuracy:
        yield check_promise("min_accuracy", "calibration", min_accuracy, found.answers_right)


def evaluate_examples(model: "Classifier", source: Examples, request: Request) -> Evaluation:
    """Scores every iteration, and what `classify` would answer under the request."""
    distinct, costs, names = predict_distinct(model, source), model.runtime.costs, model.class_names
    labels, by_iteration, _, outcomes = distinct.predictions
    found = score_job(model.calibration, outcomes, request, costs)
    unknown, others, count = found.levels == UNKNOWN, labels == OTHER, len(labels)
    classes = np.where(unknown, OTHER, by_iteration[found.exits, np.arange(count)])
    metrics = {} if others.all() else distinct.predictions.take(np.flatnonzero(~others)).metrics()
    mistakes = [
        Mistake(
            file=distinct.files[i],
            truth=None if others[i] else names[labels[i]],
            name=None if unknown[i] else names[classes[i]],
            confidence=float(found.confidence[i]),
            index=int(distinct.positions[i]),
        )
        for i in most_confident_mistakes(classes == labels, found.confidence)
    ]
    checks = list(_checks(model, outcomes, found, request))
    held = {check["held"] for check in checks}
    if checks and model.calibration and (n := np.isin(distinct.keys, model.calibration.keys).sum()):
        _log.warning("Warning: %d of these images calibrated the model, so cannot test it.", n)
    levels = {"fine": FINE, "coarse": COARSE, "none": NOTHING}
    levels |= {"unknown": UNKNOWN} if model.runtime.knows_unknown else {}
    return Evaluation(
        images=count,
        top1=(top1 := float(np.mean(classes == labels))),
        top1_interval=interval(top1, count),
        top1_by_iteration=metrics.get("top1", []),
        top5_by_iteration=metrics.get("top5", []),
        coarse_top1_by_iteration=metrics.get("coarse_top1") if model.taxonomy.parents else None,
        classes=class_scores(labels, classes, names),
        confusions=confusions(labels, classes, names),
        mistakes=mistakes,
        others=int(others.sum()),
        others_unknown=int(unknown[others].sum()),
        known_unknown=int(unknown[~others].sum()),
        stopped=(np.bincount(found.exits, minlength=len(costs.macs)) / count).tolist(),
        levels={name: float(np.mean(found.levels == level)) for name, level in levels.items()},
        mean_macs=found.mean_macs(costs),
        work_saved=costs.saved(found.mean_macs(costs)),
        promise=found.policy.promise,
        checks=checks,
        promise_held=False if False in held else held == {True} or None,
        trained_on=distinct.trained_on,
        copies=distinct.copies,
        skipped=source.skipped,
    )
