"""The two decisions of early exit. Prediction, scoring and the export all make them here."""

import math
from typing import NamedTuple

import numpy as np

FINE, COARSE, NOTHING = range(3)


class Policy(NamedTuple):
    """How to run a network.

    Attributes:
      iterations: Those to run, counted from 0.
      stop_at: An image stops when its class is this probable.
      answer_at: A class or a group is given only if it is this probable.
      promise: What that guarantees, in words.
    """

    iterations: tuple[int, ...]
    stop_at: float = math.inf
    answer_at: float = 0
    promise: str = ""


def should_stop(confidence: np.ndarray, iteration: int | np.ndarray, policy: Policy) -> np.ndarray:
    """Whether each image stops after this iteration, given the probability of its top class."""
    return (confidence >= policy.stop_at) | (iteration == policy.iterations[-1])


def answer_level(fine: np.ndarray, coarse: np.ndarray, policy: Policy) -> np.ndarray:
    """FINE, COARSE or NOTHING for each image, given its top class's and group's probabilities."""
    return np.where(
        fine >= policy.answer_at, FINE, np.where(coarse >= policy.answer_at, COARSE, NOTHING)
    )
