"""What the tasks that learn from images share."""

import dataclasses
import logging
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fbjax import runtime
from fbjax.data.batches import batch_positions, prefetched
from fbjax.data.image_set import ImageSet
from fbjax.data.pixels import PixelFormat
from fbjax.errors import require
from fbjax.feedback.architecture import Architecture
from fbjax.settings import setting
from fbjax.training import sharding
from fbjax.training.checkpoints import Progress
from fbjax.training.optimizers import Optimization, build_optimizer
from fbjax.training.run_settings import RunSettings

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SupervisedSettings(RunSettings):
    """The defaults are the Feedback Networks authors' recipe."""

    architecture: Architecture = Architecture()
    optimization: Optimization = Optimization()
    epochs: float = setting(164.0, "The run's length, unless `steps` gives it.", at_least=1e-6)
    batch_size: int = setting(64, "Images in a step, over all devices.", at_least=2)
    one_iteration_share: float = setting(
        0.0,
        "Share of the steps, at the start, that run one iteration, at each zoom in turn.",
        at_least=0,
        at_most=0.95,
    )
    validation_share: float = setting(
        0.05, "Share of the training images held out for the curves.", at_least=1e-6, at_most=0.45
    )

    @property
    def starts_with_one_iteration(self) -> bool:
        """A feedforward network never does: its later layers have weights of their own."""
        shape = self.architecture
        return bool(self.one_iteration_share) and shape.network == "feedback" and shape.answers > 1


class TrainState(NamedTuple):
    """The network's variables, and the optimiser's."""

    params: Any
    batch_stats: Any
    optimizer: optax.OptState

    @property
    def variables(self) -> dict[str, Any]:
        """What `apply` takes."""
        return {"params": self.params, "batch_stats": self.batch_stats}


class Supervised:
    """Part of a `loop.Task`. Its stage is the range of iterations to train."""

    def __init__(self, settings: Any, network: Any, train: ImageSet, pixels: PixelFormat):
        require(
            settings.batch_size % jax.device_count() == 0,
            f"batch_size={settings.batch_size} does not divide among {jax.device_count()} devices.",
        )
        self.settings, self.network, self.train, self.pixels = settings, network, train, pixels
        by_epochs = math.ceil(settings.epochs * len(train) / settings.batch_size)
        self.steps: Any = settings.steps or by_epochs
        share = settings.one_iteration_share if settings.starts_with_one_iteration else 0
        self._one_iteration_steps = int(share * self.steps)
        self.optimizer = build_optimizer(settings.optimization, self.steps)
        self._evaluate = runtime.tuned_jit(self.evaluate, out_shardings=sharding.replicated())

    def evaluate(self, variables: Any, images: jax.Array) -> Any:
        """What is kept of the prediction for uint8 images: arrays [T, N, ...]."""
        return self.network.apply(variables, self.pixels.normalize(images))

    def targets(self, positions: np.ndarray) -> Any:
        """What goes with these training images in a batch."""
        return self.train.labels[positions]

    def positions(self, step: int) -> np.ndarray:
        """The training images of a step, over all hosts."""
        return batch_positions(step, len(self.train), self.settings.batch_size, self.settings.seed)

    def initial_variables(self, key: jax.Array) -> Any:
        """The network before training."""
        size = self.pixels.size
        return jax.jit(self.network.init)(key, jnp.zeros((1, size, size, 3)))

    def initial_state(self, key: jax.Array) -> TrainState:
        variables = self.initial_variables(key)
        return TrainState(**variables, optimizer=jax.jit(self.optimizer.init)(variables["params"]))

    def batches(self, start: int) -> Iterator[tuple[np.ndarray, Any]]:
        def read(step: int) -> tuple[np.ndarray, Any]:
            positions = sharding.own_share(self.positions(step))
            return self.train.read(positions), self.targets(positions)

        if start < self._one_iteration_steps:
            _log.info(
                "Later iterations score badly until step %d, when they learn to use the state.",
                self._one_iteration_steps,
            )
        return prefetched(read, start, self.steps)

    def stage(self, progress: Progress) -> range | None:
        shape = self.settings.architecture
        if progress.step >= self.steps:
            return None
        if progress.step >= self._one_iteration_steps:
            return range(shape.answers)
        iteration = progress.step % len(shape.zooms)
        return range(iteration, iteration + 1)

    def loss_weight(self, stage: range) -> float:
        """The sum of the iterations' weights in the loss."""
        return len(stage)

    def descend(
        self,
        state: TrainState,
        images: jax.Array,
        stage: range,
        judge: Callable,
        train: bool = True,
    ) -> tuple[TrainState, dict[str, jax.Array]]:
        """One step on the 'loss' among the metrics that `judge` gives a prediction.

        The loss is reported as a mean over iterations, so that it does not jump between stages.
        """

        def loss_of(params: Any) -> tuple[jax.Array, Any]:
            variables = {**state.variables, "params": params}
            method, argument = ("alone", stage.start) if stage.start else ("__call__", len(stage))
            prediction, new = self.network.apply(
                variables, images, train, argument, method=method, mutable="batch_stats"
            )
            metrics = judge(prediction)
            return metrics["loss"], (
                new["batch_stats"],
                metrics | {"loss": metrics["loss"] / self.loss_weight(stage)},
            )

        grads, (statistics, metrics) = jax.grad(loss_of, has_aux=True)(state.params)
        updates, optimizer = self.optimizer.update(grads, state.optimizer, state.params)
        return TrainState(
            optax.apply_updates(state.params, updates), statistics, optimizer
        ), metrics

    def predict(self, state: TrainState, images: ImageSet) -> Any:
        """`evaluate` on every image: the last batch is padded, not dropped."""
        size, chunks = self.settings.batch_size, []
        for start in range(0, len(images), size):
            positions = np.minimum(np.arange(start, start + size), len(images) - 1)
            batch = sharding.place(images.read(sharding.own_share(positions)), sharding.by_batch())
            chunks.append(jax.device_get(self._evaluate(state.variables, batch)))
        return jax.tree.map(lambda *each: np.concatenate(each, 1)[:, : len(images)], *chunks)
