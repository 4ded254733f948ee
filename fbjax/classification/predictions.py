"""What a model said of labelled images at each iteration, in a few numbers for each."""

import collections
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from fbjax.classification.calibration import Outcomes
from fbjax.classification.taxonomy import Taxonomy


class Predictions(NamedTuple):
    """The true `labels` [N], the most probable `classes` [T, N], and how those fared."""

    labels: np.ndarray
    classes: np.ndarray
    in_top5: np.ndarray
    outcomes: Outcomes

    @classmethod
    def of(cls, probabilities: np.ndarray, labels: np.ndarray, taxonomy: Taxonomy) -> "Predictions":
        """Summarises probabilities [T, N, classes]."""
        truth = np.take_along_axis(probabilities, labels[None, :, None], -1)
        earlier = np.arange(probabilities.shape[-1]) < labels[:, None]  # Ties go as in `argmax`.
        ahead = (probabilities > truth) | ((probabilities == truth) & earlier)
        outcomes = Outcomes.of(probabilities, labels, taxonomy)
        return cls(labels, probabilities.argmax(-1), ahead.sum(-1) < 5, outcomes)

    @classmethod
    def join(cls, parts: Sequence["Predictions"]) -> "Predictions":
        """Those of several batches."""
        *arrays, outcomes = zip(*parts, strict=True)
        labels, classes, in_top5 = (np.concatenate(each, axis=-1) for each in arrays)
        return cls(labels, classes, in_top5, Outcomes.join(outcomes))


class ClassScore(TypedDict):
    """`top1` is the class's recall. A share of no images is None."""

    name: str
    images: int
    top1: float | None
    precision: float | None


class Confusion(TypedDict):
    """How many images of the class `truth` were taken for `name`."""

    truth: str
    name: str
    count: int


def class_scores(labels: np.ndarray, found: np.ndarray, names: Sequence[str]) -> list[ClassScore]:
    """Each class that occurs or was named, weakest first."""
    images, named, right = (
        np.bincount(x, minlength=len(names)).tolist()
        for x in (labels, found, found[found == labels])
    )
    scores = [
        ClassScore(
            name=name,
            images=total,
            top1=hits / total if total else None,
            precision=hits / calls if calls else None,
        )
        for name, total, calls, hits in zip(names, images, named, right, strict=True)
        if total or calls
    ]
    return sorted(scores, key=lambda x: (x["top1"] is None, x["top1"], -x["images"]))


def confusions(labels: np.ndarray, found: np.ndarray, names: Sequence[str]) -> list[Confusion]:
    """Every kind of mistake, commonest first."""
    wrong = labels != found
    counts = collections.Counter(sorted(zip(labels[wrong], found[wrong], strict=True)))
    return [
        Confusion(truth=names[truth], name=names[name], count=count)
        for (truth, name), count in counts.most_common()
    ]


def most_confident_mistakes(right: np.ndarray, confidences: np.ndarray) -> np.ndarray:
    """The positions of all mistakes. The first are often wrong labels."""
    wrong = np.flatnonzero(~right)
    return wrong[np.argsort(-confidences[wrong], kind="stable")]
