"""What the training loop asks of a task."""

import abc
import types
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Protocol

import jax

from fbjax.storage.models import Model
from fbjax.training.checkpoints import Progress
from fbjax.training.run_settings import RunSettings


class Fitted(Protocol):
    """A model, with what it takes to score it."""

    @property
    def model(self) -> Model:
        """What the run saves."""

    def score(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The results on the test data, and arrays for the report."""


class Task(abc.ABC):
    """Supplies the model, the batches, the loss and the metrics.

    Attributes:
      headline: The keys of the history to show as training goes.
      settings: All that decides the result, given the data.
      settings_overrides: Recorded in place of these parts of `settings`, which go unused.
      fingerprint: Identifies the data.
      facts: About the data, as JSON values. They tell a user why the fingerprint has changed.
      summary: What was understood of the data, to print before training.
      fine_tunes: Whether `init_from` can take the checkpoint of such a run.
      steps: The run's length, or None if the task stops when it has converged.
    """

    headline: ClassVar[tuple[str, ...]]
    settings: RunSettings
    settings_overrides: Mapping[str, Any] = types.MappingProxyType({})
    fingerprint: str = ""
    facts: dict[str, Any] = {}  # noqa: RUF012 - A task replaces it.
    summary: str = ""
    fine_tunes: ClassVar[bool] = False
    steps: int | None

    def splits_as_format(self, version: int) -> bool:
        """Whether a run of this format version held out the same part of the data."""
        return True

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

    @abc.abstractmethod
    def train_step(self, stage: Any, state: Any, batch: Any, key: jax.Array) -> tuple[Any, dict]:
        """One pure step. It returns the next state and scalar metrics, with a 'loss'."""

    def after_last_step(self, state: Any, step: Callable[[Any, Any, int], Any]) -> Any:
        """The final state. `step(state, batch, number)` is the last stage, and donates `state`."""
        return state

    @abc.abstractmethod
    def evaluate(self, state: Any, progress: Progress) -> dict[str, Any]:
        """Returns validation figures for the history, and may change `progress.notes`."""

    @abc.abstractmethod
    def finish(self, state: Any, progress: Progress) -> Fitted:
        """Makes the model from the last state."""

    @abc.abstractmethod
    def load_model(self, folder: Path) -> Model:
        """Opens a model that this task saved."""
