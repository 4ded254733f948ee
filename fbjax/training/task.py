"""What the training loop asks of a task."""

import abc
import types
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax

from fbjax.storage.models import Model
from fbjax.training.checkpoints import Progress
from fbjax.training.run_settings import RunSettings

_EMPTY: Mapping[str, Any] = types.MappingProxyType({})


class Fitted(Protocol):
    """A model, with what it takes to score it."""

    @property
    def model(self) -> Model:
        """What the run saves."""

    def score(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The results on the test data, and arrays for the report."""


class DataRecord(NamedTuple):
    """What a run records beside its settings, so that it never resumes as another.

    Attributes:
      fingerprint: Identifies the data.
      facts: About the data, as JSON values. They tell a user why the fingerprint has changed.
      settings: Recorded in the place of these parts of the task's settings, which go unused.
      probes: Numbers that stand for a user's loss and optimiser.
      summary: What was understood of the data, to print before training.
      fine_tunes: Whether `init_from` can take the checkpoint of such a run.
      rounds_splits: Whether the calibration split is not exactly its share of each class. A run
        that recorded no facts may then have trained on some of it.
      former_fingerprint: What an earlier release may have recorded for the same run.
    """

    fingerprint: str = ""
    facts: Mapping[str, Any] = _EMPTY
    settings: Mapping[str, Any] = _EMPTY
    probes: Mapping[str, list[float]] = _EMPTY
    summary: str = ""
    fine_tunes: bool = False
    rounds_splits: bool = False
    former_fingerprint: str | None = None

    def depending_on(self, name: str, checksum: str, former: str | None = None) -> "DataRecord":
        """Keeps the run from resuming if these weights have changed, except from `former`."""
        before = self.former_fingerprint or self.fingerprint
        return self._replace(
            fingerprint=f"{self.fingerprint}+{checksum}",
            former_fingerprint=f"{before}+{former or checksum}",
            facts={**self.facts, f"checksum of {name}": checksum},
        )


class Task(abc.ABC):
    """Supplies the model, the batches, the loss and the metrics.

    Attributes:
      headline: The keys of the history to show as training goes.
      settings: All that decides the result, given the data.
      steps: The run's length, or None if the task stops when it has converged.
    """

    headline: tuple[str, ...]
    settings: RunSettings
    record: DataRecord
    steps: int | None

    def goes_on(self, results: Mapping[str, Any]) -> bool:
        """Whether a run that ended with these results has since been given more time."""
        return False

    @abc.abstractmethod
    def initial_state(self, key: jax.Array) -> Any:
        """Every array that a checkpoint must hold."""

    def trained_arrays(self, state: Any) -> Any:
        """The part of the state that must stay finite."""
        return state

    @abc.abstractmethod
    def batches(self, start: int) -> Iterator[Any]:
        """This host's shard of the batch of each step from `start` on."""

    @abc.abstractmethod
    def stage(self, progress: Progress) -> Hashable | None:
        """What the next step trains, or None to stop. Each stage is compiled once."""

    def train_step(self, stage: Any, state: Any, batch: Any, key: jax.Array) -> tuple[Any, dict]:
        """One pure step. It returns the next state and scalar metrics, with a 'loss'."""
        raise NotImplementedError("Only a task without a stage may leave this out.")

    def after_last_step(self, state: Any, step: Callable[[Any, Any, int], Any]) -> Any:
        """The final state. `step(state, batch, number)` is a step of the last stage."""
        return state

    def evaluate(self, state: Any, progress: Progress) -> dict[str, Any]:
        """Returns validation figures for the history, and may change `progress.notes`."""
        return {}

    @abc.abstractmethod
    def finish(self, state: Any, progress: Progress) -> Fitted:
        """Makes the model from the last state."""

    @abc.abstractmethod
    def load_model(self, folder: Path) -> Model:
        """Opens a model that this task saved."""
