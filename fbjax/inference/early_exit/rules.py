"""The two decisions of early exit. Prediction, scoring and the export all make them here."""

import math
from typing import NamedTuple

import numpy as np

FINE, COARSE, NOTHING, UNKNOWN = range(4)
# A small look is both surer and blinder than a full one. So an image that is less familiar than
# this goes on to the next look.
_DOUBTFUL = 0.15


class Policy(NamedTuple):
    """How to run a network.

    Attributes:
      iterations: Those to run, counted from 0.
      stop_at: An image stops when its class is this probable.
      answer_at: A class or a group is given only if it is this probable.
      unknown_rate: An image that is less familiar than this is unknown.
      promise: What that guarantees, in words.
      wary: Whether an unfamiliar image goes on, even if none is to be called unknown.
    """

    iterations: tuple[int, ...]
    stop_at: float = math.inf
    answer_at: float = 0
    unknown_rate: float = 0
    promise: str = ""
    wary: bool = False

    @property
    def familiar_at(self) -> float:
        """An image stops early only if it is this familiar."""
        return max(self.unknown_rate, _DOUBTFUL) if self.unknown_rate or self.wary else 0


class DefaultExit(NamedTuple):
    """How a model runs when the caller does not say when to stop. Its training chooses that.

    Attributes:
      iterations, stop_at: As in `Policy`.
      int8: Whether its backbone runs in int8, where that can be had.
    """

    iterations: tuple[int, ...]
    stop_at: float = math.inf
    int8: bool = False

    def policy(self, unknown_rate: float) -> Policy:
        """What stops the images as it says."""
        return Policy(self.iterations, self.stop_at, unknown_rate=unknown_rate, wary=True)


def should_stop(
    confidence: np.ndarray, familiarity: np.ndarray, iteration: int | np.ndarray, policy: Policy
) -> np.ndarray:
    """Whether each image stops after this iteration, given the probability of its top class."""
    sure = (confidence >= policy.stop_at) & (familiarity >= policy.familiar_at)
    return sure | (iteration == policy.iterations[-1])


def is_unknown(familiarity: np.ndarray, policy: Policy) -> np.ndarray:
    """Whether each image is too unlike the training images to have a class."""
    return familiarity < policy.unknown_rate


def answer_level(
    fine: np.ndarray, coarse: np.ndarray, familiarity: np.ndarray, policy: Policy
) -> np.ndarray:
    """Each image's level, given its top class's and top group's probabilities."""
    vague = np.where(coarse >= policy.answer_at, COARSE, NOTHING)
    named = np.where(fine >= policy.answer_at, FINE, vague)
    return np.where(is_unknown(familiarity, policy), UNKNOWN, named)
