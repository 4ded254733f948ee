"""What a classifier returns."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from fbjax.classification.policy import Costs, Policy
from fbjax.classification.taxonomy import Taxonomy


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
    """

    iteration: int
    macs: int
    probabilities: np.ndarray
    names: list[str]
    coarse_probabilities: np.ndarray | None
    coarse_names: list[str] | None

    @classmethod
    def of(cls, iteration: int, macs: int, probabilities: np.ndarray, taxonomy: Taxonomy) -> "Step":
        """Names the fine and the coarse answers."""
        names = [taxonomy.class_names[label] for label in probabilities.argmax(-1)]
        if not taxonomy.group_names:
            return cls(iteration, macs, probabilities, names, None, None)
        coarse = taxonomy.coarse_probabilities(probabilities)
        groups = [taxonomy.group_names[label] for label in coarse.argmax(-1)]
        return cls(iteration, macs, probabilities, names, coarse, groups)


@dataclasses.dataclass(frozen=True)
class Answers:
    """One answer for each image.

    Attributes:
      names: A class, a group, or None.
      levels: 'fine', 'coarse' or None, to match.
      confidences: The answer's probability. With no answer, that of the best one withheld.
      iterations: The one that gave each answer, counted from 1.
      macs: The multiply-adds spent on each image. A skipped iteration costs none.
      promise: What `max_drop` and `min_accuracy` guarantee, in words. Without them it is empty.
    """

    names: list[str | None]
    levels: list[str | None]
    confidences: np.ndarray
    iterations: np.ndarray
    macs: np.ndarray
    promise: str

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def gather(
        cls,
        stopped: Iterable[tuple[np.ndarray, int, np.ndarray]],
        taxonomy: Taxonomy,
        policy: Policy,
        costs: Costs,
    ) -> "Answers":
        """Gives the most specific answer whose probability reaches `policy.answer_at`.

        Args:
          stopped: Positions, their count of iterations and their probabilities, in any order.
        """
        rows: dict[int, tuple[str | None, str | None, float, int]] = {}
        threshold = policy.answer_at
        for positions, iterations, fine in stopped:
            coarse = taxonomy.coarse_probabilities(fine)
            best = (positions, fine.argmax(-1), fine.max(-1), coarse.argmax(-1), coarse.max(-1))
            for position, label, p, group, q in zip(*best, strict=True):
                if p >= threshold:
                    rows[position] = (taxonomy.class_names[label], "fine", p, iterations)
                elif q >= threshold:
                    rows[position] = (taxonomy.group_names[group], "coarse", q, iterations)
                else:
                    rows[position] = (None, None, q, iterations)
        columns: list[list] = [[rows[i][field] for i in range(len(rows))] for field in range(4)]
        confidences, ran = np.array(columns[2], float), np.array(columns[3], int)
        macs = costs.along(policy.iterations)[ran - 1]
        return cls(columns[0], columns[1], confidences, ran, macs, policy.promise)
