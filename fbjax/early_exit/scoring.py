"""What a policy would do to images whose every iteration is known, without running them again."""

from typing import NamedTuple

import numpy as np

from fbjax.early_exit.rules import FINE, NOTHING, Policy, answer_level, should_stop
from fbjax.early_exit.runtime import Costs


class Outcomes(NamedTuple):
    """The top class's and top group's probability, and whether each is right. All are [T, N]."""

    fine_confidence: np.ndarray
    fine_right: np.ndarray
    coarse_confidence: np.ndarray
    coarse_right: np.ndarray

    @property
    def images(self) -> int:
        """N."""
        return self.fine_right.shape[1]

    def halves(self) -> list["Outcomes"]:
        """Two disjoint random halves, the same at every call."""
        parts = np.array_split(np.random.RandomState(0).permutation(self.images), 2)
        return [Outcomes(*(x[:, part] for x in self)) for part in parts]


class Score(NamedTuple):
    """How each image fares under a policy.

    Attributes:
      exits: [N], the iteration at which it stops, counted from 0.
      confidence, right: [N], of its top class there.
      drops: [N], 1 if stopping there spoils the last iteration's class, and -1 if it mends it.
      levels: [N], FINE, COARSE or NOTHING.
      answers_right: For those that get an answer, whether it is right.
    """

    policy: Policy
    exits: np.ndarray
    confidence: np.ndarray
    right: np.ndarray
    drops: np.ndarray
    levels: np.ndarray
    answers_right: np.ndarray

    def mean_macs(self, costs: Costs) -> float:
        """The multiply-adds for an image."""
        return float(costs.along(self.policy.iterations)[self.exits].mean())

    def work_saved(self, costs: Costs) -> float:
        """The share saved of the least work that gives the last iteration's answer."""
        return 1 - self.mean_macs(costs) / max(costs.of_answer(len(costs.macs) - 1), 1)


def score(outcomes: Outcomes, policy: Policy) -> Score:
    """Applies the rules to every image."""
    run = np.array(policy.iterations)
    exits = run[should_stop(outcomes.fine_confidence[run], run[:, None], policy).argmax(0)]
    fine, right, coarse, coarse_right = (x[exits, np.arange(len(exits))] for x in outcomes)
    levels = answer_level(fine, coarse, policy)
    answers_right = np.where(levels == FINE, right, coarse_right)[levels != NOTHING]
    drops = outcomes.fine_right[-1].astype(int) - right
    return Score(policy, exits, fine, right, drops, levels, answers_right)
