"""What a classifier returns."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fbjax.inference.early_exit.rules import COARSE, FINE, UNKNOWN, Policy, answer_level
from fbjax.inference.early_exit.runtime import Costs, Photo, Runtime, StepOutput
from fbjax.inference.early_exit.scheduler import by_image
from fbjax.inference.taxonomy import Taxonomy
from fbjax.system.errors import require


@dataclasses.dataclass(frozen=True)
class Step:
    """One iteration's answers for N images.

    Attributes:
      iteration: Counted from 1.
      macs: Multiply-adds for each image so far.
      probabilities: [N, classes].
      names: The most probable classes.
      coarse_probabilities: [N, groups], by Eq. 5. None if the classes have no groups.
      coarse_names: The most probable groups, or None likewise.
      boxes: [N, 4], what this iteration saw, as in `Answers`.
    """

    iteration: int
    macs: int
    probabilities: np.ndarray
    names: list[str]
    coarse_probabilities: np.ndarray | None
    coarse_names: list[str] | None
    boxes: np.ndarray

    @classmethod
    def of(cls, iteration: int, macs: int, look: StepOutput, taxonomy: Taxonomy) -> "Step":
        """Names the fine and the coarse answers."""
        probabilities, _, boxes = look
        names = [taxonomy.class_names[label] for label in probabilities.argmax(-1)]
        if not taxonomy.group_names:
            return cls(iteration, macs, probabilities, names, None, None, boxes)
        coarse = taxonomy.coarse_probabilities(probabilities)
        groups = [taxonomy.group_names[label] for label in coarse.argmax(-1)]
        return cls(iteration, macs, probabilities, names, coarse, groups, boxes)


def require_top(top: int) -> None:
    """Refuses an impossible length for `Answers.top`. One past the classes lists them all."""
    whole = isinstance(top, int | np.integer)
    require(whole and top >= 1, f"top must be a whole number from 1, not {top}.")


def best_classes(
    probabilities: np.ndarray, names: Sequence[str], top: int
) -> list[list[tuple[str, float]]]:
    """`Answers.top`, from probabilities [N, classes]."""
    ranked = probabilities.argmax(-1)[:, None]
    if top > 1:
        ranked = np.argsort(-probabilities, kind="stable")[:, :top]
    return [
        [(names[label], float(row[label])) for label in labels]
        for row, labels in zip(probabilities, ranked, strict=True)
    ]


@dataclasses.dataclass(frozen=True)
class Answers:
    """One answer for each image.

    Attributes:
      names: A class, a group, or None.
      levels: 'fine' or 'coarse', to match. For an image that is like none in training, 'unknown'.
        For one that `min_accuracy` leaves without an answer, None.
      confidences: The answer's probability. With no answer, that of the best one withheld.
      iterations: The one that gave each answer, counted from 1.
      macs: The multiply-adds spent on each image. A skipped iteration costs none.
      promise: What `max_drop` and `min_accuracy` guarantee or estimate, in words, if given.
      top: Each image's most probable classes with their probabilities, best first.
      boxes: [N, 4], the left, top, right and bottom of what the last look saw, in the pixels of
        the upright photo.
    """

    names: list[str | None]
    levels: list[str | None]
    confidences: np.ndarray
    iterations: np.ndarray
    macs: np.ndarray
    promise: str
    top: list[list[tuple[str, float]]]
    boxes: np.ndarray

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def of(
        cls,
        exits: np.ndarray,
        look: StepOutput,
        taxonomy: Taxonomy,
        policy: Policy,
        costs: Costs,
        top: int,
    ) -> "Answers":
        """Names each image's class, group or nothing.

        Args:
          exits: [N], the iteration at which each image stopped, from 0.
          look: At all N, from that iteration.
        """
        coarse = taxonomy.coarse_probabilities(probabilities := look.probabilities)
        levels = answer_level(probabilities.max(-1), coarse.max(-1), look.familiarity, policy)
        of_class = (levels == FINE) | (levels == UNKNOWN)
        labels = np.where(levels == FINE, probabilities.argmax(-1), coarse.argmax(-1))
        names = {FINE: taxonomy.class_names, COARSE: taxonomy.group_names}
        return cls(
            [names[x][y] if x in names else None for x, y in zip(levels, labels, strict=True)],
            [("fine", "coarse", None, "unknown")[level] for level in levels],
            np.where(of_class, probabilities.max(-1), coarse.max(-1)).astype(float),
            exits + 1,
            costs.along(policy.iterations)[exits],
            policy.promise,
            best_classes(probabilities, taxonomy.class_names, top),
            look.box,
        )

    def take(self, positions: Sequence[int] | np.ndarray) -> "Answers":
        """Those of these images, in this order."""
        lists = {k: [x[i] for i in positions] for k, x in vars(self).items() if isinstance(x, list)}
        arrays = {k: x[positions] for k, x in vars(self).items() if isinstance(x, np.ndarray)}
        return dataclasses.replace(self, **lists, **arrays)  # type: ignore[arg-type]

    @classmethod
    def join(cls, parts: Sequence["Answers"], promise: str) -> "Answers":
        """One after another."""
        return cls(
            [name for part in parts for name in part.names],
            [level for part in parts for level in part.levels],
            np.concatenate([np.zeros(0), *(part.confidences for part in parts)]),
            np.concatenate([np.zeros(0, int), *(part.iterations for part in parts)]),
            np.concatenate([np.zeros(0, int), *(part.macs for part in parts)]),
            promise,
            [best for part in parts for best in part.top],
            np.concatenate([np.zeros((0, 4), int), *(part.boxes for part in parts)]),
        )


def answer_in_parts(
    runtime: Runtime, images: Iterable[Photo], taxonomy: Taxonomy, policy: Policy, top: int = 1
) -> Iterator[Answers]:
    """The answers for these images, in order, as they are ready."""
    for part in by_image(runtime, images, policy):
        exits = np.array([policy.iterations[len(rows) - 1] for rows in part])
        last = StepOutput.stack([rows[-1] for rows in part])
        yield Answers.of(exits, last, taxonomy, policy, runtime.costs, top)


def in_words(name: str | None, level: str | None) -> str:
    """An answer as the commands and the export print it."""
    return name if name is not None else "(unknown)" if level == "unknown" else "(no answer)"
