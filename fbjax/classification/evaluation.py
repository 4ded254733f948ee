"""The scores of a trained model on labelled images."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from fbjax.classification import predictions
from fbjax.classification.policy import Costs, Policy, Request, stops
from fbjax.classification.predictions import ClassScore, Confusion, Predictions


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


def accuracy(found: Predictions, grouped: bool) -> dict[str, Any]:
    """The fields of `Evaluation` that no option changes."""
    coarse = found.outcomes.coarse_right.mean(1).tolist()
    return {
        "images": len(found.labels),
        "top1_by_iteration": found.outcomes.fine_right.mean(1).tolist(),
        "top5_by_iteration": found.in_top5.mean(1).tolist(),
        "coarse_top1_by_iteration": coarse if grouped else None,
    }


def under_policy(
    found: Predictions,
    files: Sequence[str | None],
    names: Sequence[str],
    request: Request,
    policy: Policy,
    costs: Costs,
) -> dict[str, Any]:
    """The fields of `Evaluation` that describe what `classify` would answer."""
    labels, every = found.labels, np.arange(len(found.labels))
    ends = stops(found.outcomes.fine_confidence, policy.iterations, policy.stop_at)
    classes = found.classes[ends, every]
    confidence, right, coarse_confidence, coarse_right = (x[ends, every] for x in found.outcomes)
    fine = confidence >= policy.answer_at
    answered = fine | (coarse_confidence >= policy.answer_at)

    checks = []
    if request.max_drop is not None:
        drops = found.outcomes.fine_right[-1].astype(int) - right
        checks.append(_check("max_drop", request.max_drop, drops))
    if request.min_accuracy is not None:
        hits = np.where(fine, right, coarse_right)[answered]
        checks.append(_check("min_accuracy", request.min_accuracy, hits))
    mistakes = [
        Mistake(
            file=files[i],
            truth=names[labels[i]],
            name=names[classes[i]],
            confidence=float(confidence[i]),
            index=i,
        )
        for i in predictions.most_confident_mistakes(right, confidence).tolist()
    ]
    levels = {"fine": fine, "coarse": answered & ~fine, "none": ~answered}
    mean_macs = float(costs.along(policy.iterations)[ends].mean())
    return {
        "top1": float(right.mean()),
        "classes": predictions.class_scores(labels, classes, names),
        "confusions": predictions.confusions(labels, classes, names),
        "mistakes": mistakes,
        "stopped": (np.bincount(ends, minlength=len(costs.macs)) / len(ends)).tolist(),
        "levels": {level: float(marks.mean()) for level, marks in levels.items()},
        "mean_macs": mean_macs,
        "work_saved": 1 - mean_macs / max(costs.of_answer(len(costs.macs) - 1), 1),
        "promise": policy.promise,
        "checks": checks,
        "promise_held": all(check["held"] for check in checks) if checks else None,
    }
