"""What a model said of labelled images at each iteration, in a few numbers for each."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import chex
import jax
import numpy as np
import scipy  # It loads `special` when that is first used, which a prediction never does.

from fbjax.data.series import effective_size
from fbjax.inference.early_exit.runtime import StepOutput
from fbjax.inference.early_exit.scoring import Outcomes
from fbjax.inference.taxonomy import Taxonomy
from fbjax.inference.verdicts import interval

OTHER = -1  # The label of an image of none of the model's classes.


def compliance(fine_right: np.ndarray, coarse_right: np.ndarray) -> np.ndarray:
    """Section 4.2.3: P(coarse right | fine wrong) over the last axis; 1 with no fine mistake."""
    chex.assert_equal_shape([fine_right, coarse_right])
    mistakes = (~fine_right).sum(-1)
    rescued = (coarse_right & ~fine_right).sum(-1)
    return np.where(mistakes > 0, rescued / np.maximum(mistakes, 1), 1.0)


class Predictions(NamedTuple):
    """The true `labels` [N], the most probable `classes` [T, N], and how those fared."""

    labels: np.ndarray
    classes: np.ndarray
    in_top5: np.ndarray
    outcomes: Outcomes

    @classmethod
    def of(cls, look: StepOutput, labels: np.ndarray | None, taxonomy: Taxonomy) -> "Predictions":
        """Summarises the looks [T, N]. Without labels, the last iteration's classes stand in.

        The coarse answer is the group of greatest summed probability (Eq. 5), which need not be
        the group of the fine answer. No answer is right for the label `OTHER`.
        """
        probabilities, classes = look.probabilities, look.probabilities.argmax(-1)
        labels = classes[-1] if labels is None else labels
        chex.assert_shape(probabilities, (None, len(labels), len(taxonomy.class_names)))
        truth = np.take_along_axis(probabilities, labels[None, :, None], -1)
        earlier = np.arange(probabilities.shape[-1]) < labels[:, None]  # Ties go as in `argmax`.
        ahead = (probabilities > truth) | ((probabilities == truth) & earlier)
        coarse, known = taxonomy.coarse_probabilities(probabilities), labels != OTHER
        outcomes = Outcomes(
            fine_confidence=probabilities.max(-1),
            fine_right=classes == labels,
            coarse_confidence=coarse.max(-1),
            coarse_right=(coarse.argmax(-1) == taxonomy.coarse_of[labels]) & known,
            familiarity=look.familiarity,
            agrees=classes == classes[-1],
        )
        return cls(labels, classes, (ahead.sum(-1) < 5) & known, outcomes)

    @classmethod
    def of_logits(
        cls, logits: Any, labels: np.ndarray, taxonomy: Taxonomy, familiarity: Any = 1
    ) -> "Predictions":
        """Summarises logits [T, N, classes]."""
        familiarity = np.broadcast_to(np.float32(familiarity), logits.shape[:2])
        return cls.of(StepOutput(scipy.special.softmax(logits, -1), familiarity), labels, taxonomy)

    def take(self, positions: np.ndarray) -> "Predictions":
        """Those of these images."""
        return jax.tree.map(lambda x: x[..., positions], self)

    def metrics(self, prefix: str = "") -> dict[str, list[float]]:
        """A share for each iteration, and the paired standard error of each gain in top-1."""
        right, coarse_right = self.outcomes.fine_right, self.outcomes.coarse_right
        gains = np.diff(right.astype(float), axis=0)
        found = {
            "top1": right.mean(-1),
            "top5": self.in_top5.mean(-1),
            "coarse_top1": coarse_right.mean(-1),
            "compliance": compliance(right, coarse_right),
            "top1_gain_error": gains.std(-1) / np.sqrt(max(len(self.labels) - 1, 1)),
        }
        return {prefix + name: x.tolist() for name, x in found.items()}


class ClassScore(TypedDict):
    """`top1` is its recall, and `precision` is over those `named` so. A share of none is None.

    The last two are the `effective_size` of its images, and of those named so.
    """

    name: str
    images: int
    named: int
    top1: float | None
    precision: float | None
    effective_images: float
    effective_named: float


class Subset(TypedDict):
    """The top-1 of some of the images, with its 95% interval."""

    images: int
    top1: float
    interval: list[float]


class Confusion(TypedDict):
    """How many images of the class `truth` were taken for `name`. None stands for unknown."""

    truth: str | None
    name: str | None
    count: int


def class_scores(
    labels: np.ndarray, found: np.ndarray, names: Sequence[str], series: np.ndarray
) -> list[ClassScore]:
    """Each class that occurs or was named, weakest first."""
    images, named, right = (
        np.bincount(x[x != OTHER], minlength=len(names)).tolist()
        for x in (labels, found, found[found == labels])
    )
    scores = [
        ClassScore(
            name=names[label],
            images=total,
            named=calls,
            top1=hits / total if total else None,
            precision=hits / calls if calls else None,
            effective_images=effective_size(series[labels == label]),
            effective_named=effective_size(series[found == label]),
        )
        for label, (total, calls, hits) in enumerate(zip(images, named, right, strict=True))
        if total or calls
    ]
    return sorted(scores, key=lambda x: (x["top1"] is None, x["top1"], -x["images"]))


def balanced_mean(values: np.ndarray, labels: np.ndarray) -> float:
    """The mean in which every class weighs the same, however many images it has."""
    return float(np.average(values, weights=1 / np.bincount(labels)[labels]))


def without_lookalikes(right: np.ndarray, series: np.ndarray, alike: np.ndarray) -> Subset | None:
    """The score of the images that look like no training image. None if that is all or none."""
    if alike.all() or not alike.any():
        return None
    top1 = float(right[~alike].mean())
    ends = interval(top1, effective_size(series[~alike]))
    return Subset(images=int((~alike).sum()), top1=top1, interval=ends)


def confusions(labels: np.ndarray, found: np.ndarray, names: Sequence[str]) -> list[Confusion]:
    """Every kind of mistake, commonest first."""
    wrong, either = labels != found, (*names, None)
    counts = collections.Counter(sorted(zip(labels[wrong], found[wrong], strict=True)))
    return [
        Confusion(truth=either[truth], name=either[name], count=count)
        for (truth, name), count in counts.most_common()
    ]


def most_confident_mistakes(right: np.ndarray, confidences: np.ndarray) -> np.ndarray:
    """The positions of all mistakes. The first are often wrong labels."""
    wrong = np.flatnonzero(~right)
    return wrong[np.argsort(-confidences[wrong], kind="stable")]
