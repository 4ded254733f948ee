"""What a policy would do to images whose every iteration is known, without running them again."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fbjax.inference.early_exit.rules import (
    FINE,
    NOTHING,
    Policy,
    answer_level,
    is_unknown,
    should_stop,
)
from fbjax.inference.early_exit.runtime import Costs


class Outcomes(NamedTuple):
    """The top class's and top group's probability, and whether each is right. All are [T, N].

    Attributes:
      familiarity: As in `StepOutput`.
      agrees: Whether the top class is the last iteration's.
    """

    fine_confidence: np.ndarray
    fine_right: np.ndarray
    coarse_confidence: np.ndarray
    coarse_right: np.ndarray
    familiarity: np.ndarray
    agrees: np.ndarray

    @property
    def images(self) -> int:
        """N."""
        return self.fine_right.shape[1]

    def take(self, positions: np.ndarray) -> "Outcomes":
        """Those of these images."""
        return Outcomes(*(x[:, positions] for x in self))

    def halves(self) -> list["Outcomes"]:
        """Two disjoint random halves, the same at every call."""
        order = np.random.RandomState(0).permutation(self.images)
        return [self.take(part) for part in np.array_split(order, 2)]

    def changes(self, policy: Policy) -> np.ndarray:
        """[T, N], whether to stop there would change the last iteration's answer."""
        unknown = is_unknown(self.familiarity, policy)
        return ~self.agrees | (unknown != unknown[-1])


class Score(NamedTuple):
    """How each image fares under a policy.

    Attributes:
      exits: [N], the iteration at which it stops, counted from 0.
      sampled: [N], whether it runs every iteration, for a job to check itself.
      confidence, right: [N], of its top class where it stops.
      changed: [N], whether its answer differs from the last iteration's.
      levels: [N], FINE, COARSE, NOTHING or UNKNOWN.
      answers_right: For those that get a class or a group, whether it is right.
    """

    policy: Policy
    exits: np.ndarray
    sampled: np.ndarray
    confidence: np.ndarray
    right: np.ndarray
    changed: np.ndarray
    levels: np.ndarray
    answers_right: np.ndarray

    def mean_macs(self, costs: Costs) -> float:
        """The multiply-adds for an image."""
        own = costs.along(self.policy.iterations)[self.exits]
        return float(np.where(self.sampled, costs.macs[-1], own).mean())


def score(outcomes: Outcomes, policy: Policy, sample: Sequence[int] | np.ndarray = ()) -> Score:
    """Applies the rules to every image. Those at the positions `sample` do not stop early."""
    run, every = np.array(policy.iterations), np.arange(outcomes.images)
    stops = should_stop(
        outcomes.fine_confidence[run], outcomes.familiarity[run], run[:, None], policy
    )
    exits = np.where(sampled := np.isin(every, sample), run[-1], run[stops.argmax(0)])
    fine, right, coarse, coarse_right, familiarity, _ = (x[exits, every] for x in outcomes)
    levels = answer_level(fine, coarse, familiarity, policy)
    answers_right = np.where(levels == FINE, right, coarse_right)[levels < NOTHING]
    changed = outcomes.changes(policy)[exits, every]
    return Score(policy, exits, sampled, fine, right, changed, levels, answers_right)
