"""What early exit asks of whatever runs a trained network."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np


class Batch(NamedTuple):
    """uint8 images [N, size, size, 3], and the arrays [N, ...] of the network's carry for them."""

    images: np.ndarray
    carry: Sequence[Any] = ()


class Look(NamedTuple):
    """What an iteration makes of one image, or of several along leading axes.

    Attributes:
      probabilities: [..., classes].
      familiarity: The share of the images of known classes that look stranger than this one. It is
        1 if the network cannot tell.
    """

    probabilities: np.ndarray
    familiarity: np.ndarray

    @classmethod
    def stack(cls, looks: Sequence["Look"], axis: int = 0) -> "Look":
        """At least one look, along a new axis."""
        return cls(*(np.stack(each, axis) for each in zip(*looks, strict=True)))


class Costs(NamedTuple):
    """A network's cumulative multiply-adds, and whether any of its iterations can be left out."""

    macs: tuple[int, ...]
    skippable: bool

    def along(self, iterations: Sequence[int]) -> np.ndarray:
        """The work up to the end of each iteration, if only these are run."""
        runs = [t in iterations for t in range(len(self.macs))]
        return np.cumsum(np.diff(self.macs, prepend=0) * runs)

    def to_reach(self, last: int) -> tuple[int, ...]:
        """The fewest iterations that give this one's answer."""
        return (last,) if self.skippable else tuple(range(last + 1))

    def of_answer(self, last: int) -> int:
        """The work of `to_reach`."""
        return int(self.along(self.to_reach(last))[last])

    def saved(self, mean_macs: float) -> float:
        """The share that this work saves of the least that gives the last iteration's answer."""
        return 1 - mean_macs / max(self.of_answer(len(self.macs) - 1), 1)


class Runtime(Protocol):
    """Runs a trained network one iteration at a time. JAX is one, and ONNX Runtime another."""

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
    def streams(self) -> int:
        """How many batches to run at once, each in a thread."""

    def batch_size(self, iteration: int) -> int:
        """How many images this iteration runs best on. A step gets no more."""

    def step(self, batch: Batch, iteration: int) -> tuple[Batch, Look]:
        """Runs an iteration, counted from 0. It also gives the batch for the next."""
