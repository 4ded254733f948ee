"""What early exit asks of whatever runs a trained network."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np


class Photo(Protocol):
    """An image on its way through the iterations. A box is left, top, right and bottom."""

    @property
    def square(self) -> np.ndarray:
        """uint8 [size, size, 3]."""

    @property
    def frame(self) -> tuple[int, ...]:
        """The box that the square shows, in pixels."""

    def closer(self, where: np.ndarray) -> tuple[np.ndarray, tuple[int, ...]]:
        """Another square and its box, around a box in shares of each side."""


class Batch(NamedTuple):
    """uint8 images [N, size, size, 3], and the arrays [N, ...] of the network's carry for them."""

    images: np.ndarray
    carry: Sequence[Any] = ()


class StepOutput(NamedTuple):
    """What an iteration makes of one image, or of several along leading axes.

    Attributes:
      probabilities: [..., classes].
      familiarity: The share of the images of known classes that look stranger than this one. It is
        1 if the network cannot tell.
      box: [..., 4], what it saw of the photo. The scheduler adds that.
    """

    probabilities: np.ndarray
    familiarity: np.ndarray
    box: np.ndarray = np.zeros(0, int)

    @classmethod
    def stack(cls, looks: Sequence["StepOutput"], axis: int = 0) -> "StepOutput":
        """At least one look, along a new axis."""
        return cls(*(np.stack(each, axis) for each in zip(*looks, strict=True)))


class Costs(NamedTuple):
    """A network's cumulative multiply-adds, and whether each iteration needs the one before."""

    macs: tuple[int, ...]
    follows: tuple[bool, ...]

    def along(self, iterations: Sequence[int]) -> np.ndarray:
        """The work up to the end of each iteration, if only these are run."""
        runs = [t in iterations for t in range(len(self.macs))]
        return np.cumsum(np.diff(self.macs, prepend=0) * runs)

    def to_reach(self, last: int) -> tuple[int, ...]:
        """The fewest iterations that give this one's answer."""
        return (*self.to_reach(last - 1), last) if self.follows[last] else (last,)

    def ladders(self) -> Iterator[tuple[int, ...]]:
        """Every choice of iterations that can be run and ends with the last, the shortest first."""
        needed = self.to_reach(len(self.macs) - 1)
        for size in range(needed[0] + 1):
            for early in itertools.combinations(range(needed[0]), size):
                if all(t - 1 in early for t in early if self.follows[t]):
                    yield (*early, *needed)

    def of_answer(self, last: int) -> int:
        """The work of `to_reach`."""
        return int(self.along(self.to_reach(last))[last])

    def saved(self, mean_macs: float) -> float:
        """The share that this work saves of the least that gives the last iteration's answer."""
        return 1 - mean_macs / max(self.of_answer(len(self.macs) - 1), 1)


class Runtime(Protocol):
    """Runs a trained network one iteration at a time. JAX, OpenVINO and ONNX Runtime each can."""

    @property
    def name(self) -> str:
        """For a message."""

    @property
    def costs(self) -> Costs:
        """The work of the trained iterations."""

    @property
    def later_macs(self) -> int | None:
        """The work of each iteration after those. None if the network ends there."""

    @property
    def knows_unknown(self) -> bool:
        """Whether it measures familiarity."""

    @property
    def closer_at(self) -> int | None:
        """The iteration that sees a box of each photo, if any. Its carry begins with that box."""

    @property
    def streams(self) -> int:
        """How many batches to run at once, each in a thread."""

    def batch_size(self, iteration: int) -> int:
        """How many images this iteration runs best on. A step gets no more."""

    def for_one_image(self) -> "Runtime":
        """The same, set to answer a single image soonest."""

    def step(self, batch: Batch, iteration: int) -> tuple[Sequence[Any], StepOutput]:
        """Runs an iteration, counted from 0. It also gives the carry for the next."""
