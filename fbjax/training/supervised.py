"""What the tasks that learn from images share."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
import optax

from fbjax import runtime
from fbjax.data.batches import batch_positions, prefetched
from fbjax.data.image_set import ImageSet
from fbjax.data.padding import call_padded, in_batches
from fbjax.data.pixels import PixelFormat
from fbjax.errors import require
from fbjax.networks import protocol
from fbjax.networks.architecture import Architecture, ignored_settings, warn_of_ignored
from fbjax.networks.protocol import StepNetwork, Variables
from fbjax.networks.registry import CLASSIFIER, is_recurrent
from fbjax.progress import with_progress
from fbjax.settings import flatten, setting
from fbjax.storage.arrays import checksum
from fbjax.storage.models import Model
from fbjax.training import sharding
from fbjax.training.batch_statistics import count_batches, fresh_statistics
from fbjax.training.checkpoints import Progress
from fbjax.training.fine_tuning import Parent
from fbjax.training.optimizers import Optimization, build_optimizer
from fbjax.training.run_settings import RunSettings
from fbjax.training.task import Task

_log = logging.getLogger(__name__)
Metrics = dict[str, jax.Array]
CHEAP_STAGES = ("one_iteration_share", "two_iteration_share")
_MOST_CHEAP_STEPS = 0.95  # The rest must teach the later iterations.


@dataclasses.dataclass(frozen=True, kw_only=True)
class SupervisedSettings(RunSettings):
    """The defaults are the Feedback Networks authors' recipe."""

    ROLE: ClassVar[str] = CLASSIFIER

    architecture: Architecture = Architecture()
    optimization: Optimization = Optimization()
    epochs: float = setting(164.0, "The run's length, unless `steps` gives it.", at_least=1e-6)
    batch_size: int = setting(64, "Images in a step, over all devices.", at_least=2)
    one_iteration_share: float = setting(
        0.0,
        "Share of the steps, at the start, that run one iteration, at each zoom in turn.",
        at_least=0,
        at_most=_MOST_CHEAP_STEPS,
    )
    two_iteration_share: float = setting(
        0.0, "Share of the steps, after those, that run the first two iterations.", at_least=0
    )
    validation_share: float = setting(
        0.05, "Share of the training images held out for the curves.", at_least=1e-6, at_most=0.45
    )
    init_from: str = setting("", "A model, or a finished or stopped run, to fine-tune.")

    def __post_init__(self) -> None:
        super().__post_init__()
        one, two = self.one_iteration_share, self.two_iteration_share
        require(
            round(one + two, 9) <= _MOST_CHEAP_STEPS,
            f"one_iteration_share={one} and two_iteration_share={two} leave too few steps for "
            f"the later iterations. Their sum may be at most {_MOST_CHEAP_STEPS}.",
        )

    @classmethod
    def ignored_by(cls, network: str) -> list[str]:
        """The settings that do nothing for this `--network`, or for a user's own if it is none."""
        names = ignored_settings(network, cls.ROLE)
        return names if is_recurrent(network) else [*names, *CHEAP_STAGES]

    def ignored(self) -> list[str]:
        return self.ignored_by(self.architecture.network)

    def warn_if_ignored(self, network: str) -> None:
        """Names each setting that has been changed in vain."""
        given, defaults = flatten(self), flatten(type(self)())
        warn_of_ignored((k for k in self.ignored_by(network) if given[k] != defaults[k]), network)


class TrainState(NamedTuple):
    """The network's variables, and the optimiser's state.

    Attributes:
      batch_stats: Empty for a network that has none.
      constants: Any other collections of variables, which training leaves as they are.
    """

    params: Any
    batch_stats: Any
    constants: Variables
    optimizer: optax.OptState

    @property
    def variables(self) -> Variables:
        """What `apply` takes."""
        statistics = {"batch_stats": self.batch_stats} if self.batch_stats else {}
        return {"params": self.params, **statistics, **self.constants}


def _compiled(step: Callable) -> Callable:
    return runtime.tuned_jit(step, out_shardings=sharding.replicated())


class Supervised(Task):
    """A task whose stage is the range of iterations to train.

    Attributes:
      trained_layers: The top-level parameters to train, with the rest of the network frozen and
        run as after training. If it is empty, nothing is frozen.
      parent: What the weights start from, if not from scratch.
    """

    settings: SupervisedSettings
    steps: int
    class_names: tuple[str, ...] = ()
    trained_layers: tuple[str, ...] = ()
    parent: Parent | None = None
    fine_tunes = True

    def __init__(self, network: StepNetwork, outputs: int, train: ImageSet, pixels: PixelFormat):
        settings = self.settings
        sharding.require_divisible(settings.batch_size)
        if settings.architecture.precision == "bfloat16" and runtime.lacks_bfloat16():
            _log.warning("Warning: this GPU has no bfloat16, so --precision=float32 is faster.")
        self.network, self.train, self.pixels = network, train, pixels
        self.steps = settings.steps or math.ceil(settings.epochs * len(train) / settings.batch_size)
        staged = self.steps if network.standalone_iterations else 0
        one, two = settings.one_iteration_share, settings.two_iteration_share
        self._two_from, self._all_from = int(one * staged), int((one + two) * staged)
        self.optimizer = build_optimizer(settings.optimization, self.steps, outputs)
        self._eval_step = _compiled(self.eval_step)

    def read_parent(self, kind: type[Model], architecture: Architecture | None) -> None:
        """Reads `init_from`, if it is set. Its weights become part of the run's fingerprint."""
        if self.settings.init_from:
            self.parent = Parent.read(self.settings.init_from, kind, self.settings.TASK)
            self.parent.require_same_network(architecture, self.settings.ROLE)
            self.depend_on("init_from", checksum(self.parent.arrays))

    def depend_on(self, setting: str, weights_checksum: str) -> None:
        """Keeps the run from resuming if the model that this setting names has changed."""
        self.facts[f"checksum of {setting}"] = weights_checksum
        self.fingerprint += "+" + weights_checksum

    def eval_step(self, variables: Variables, images: jax.Array) -> Any:
        """What is kept of the prediction for uint8 images: arrays [T, N, ...]."""
        return protocol.predict(self.network, variables, self.pixels.normalize(images))

    def targets(self, positions: np.ndarray) -> Any:
        """What goes with these training images in a batch."""
        return self.train.labels[positions]

    def positions(self, step: int) -> np.ndarray:
        """The training images of a step, over all hosts."""
        return batch_positions(step, len(self.train), self.settings.batch_size, self.settings.seed)

    def initial_variables(self, key: jax.Array) -> Variables:
        """The network before training."""
        initialise = functools.partial(protocol.initial_variables, self.network, self.pixels.side)
        fresh = runtime.jit_once(initialise)(key)
        return self.parent.inherit(fresh, self.class_names) if self.parent else fresh

    def _trained(self, params: Any) -> Any:
        return {name: params[name] for name in self.trained_layers or params}

    def initial_state(self, key: jax.Array) -> TrainState:
        variables = self.initial_variables(key)
        params, batch_stats = variables.pop("params"), variables.pop("batch_stats", {})
        optimizer = runtime.jit_once(self.optimizer.init)(self._trained(params))
        return TrainState(params, batch_stats, variables, optimizer)

    def trained_arrays(self, state: TrainState) -> TrainState:
        return state._replace(constants={})  # An attention mask may hold -inf.

    def _batch(self, step: int) -> tuple[np.ndarray, Any]:
        positions = sharding.local_shard(self.positions(step))
        return self.train.read(positions), self.targets(positions)

    def batches(self, start: int) -> Iterator[tuple[np.ndarray, Any]]:
        if start < self._all_from:
            _log.info(
                "Later iterations score badly until step %d, when they learn to use the state. "
                "Steps are slower once they run more iterations, so expect the time left to grow.",
                self._all_from,
            )
        return prefetched(self._batch, start, self.steps)

    def stage(self, progress: Progress) -> range | None:
        if progress.step >= self.steps:
            return None
        if progress.step >= self._all_from:
            return range(self.network.iterations)
        if progress.step >= self._two_from:
            return range(2)
        iteration = progress.step % self.network.standalone_iterations
        return range(iteration, iteration + 1)

    def after_last_step(
        self, state: TrainState, step: Callable[[Any, Any, int], Any]
    ) -> TrainState:
        """Measures the batch-norm statistics anew, by steps whose updates are dropped."""
        if not state.batch_stats:
            return state
        final, whole = jax.device_get(state), sharding.replicated()

        def updated(statistics: Any, index: int) -> Any:
            copy = jax.tree.map(np.array, final._replace(batch_stats=statistics))
            number = self.steps + index
            after = step(sharding.place(copy, whole), self._batch(number), number)
            return jax.device_get(after.batch_stats)

        batches = count_batches(len(self.train), self.settings.batch_size)
        fresh = fresh_statistics(final.batch_stats, updated, min(batches, self.steps))
        return state._replace(batch_stats=sharding.place(fresh, whole))

    def loss_weight(self, stage: range) -> float:
        """The sum of the iterations' weights in the loss."""
        return len(stage)

    def gradient_step(
        self,
        stage: range,
        state: TrainState,
        images: jax.Array,
        loss_fn: Callable[[jax.Array], tuple[jax.Array, Metrics]],
        key: jax.Array,
    ) -> tuple[TrainState, Metrics]:
        """One update. `loss_fn` maps logits [T, N, ...] to the loss and any other metrics.

        The loss is reported as a mean over iterations, so that it does not jump between stages.
        """

        dropout_key, other_key = jax.random.split(key)  # Other streams fall back on 'params'.

        def forward(trained: Any) -> tuple[jax.Array, Any]:
            prediction, updated = self.network.apply(
                state._replace(params=state.params | trained).variables,
                images,
                not self.trained_layers,
                stage,
                method="unroll",
                mutable="batch_stats",
                rngs={"dropout": dropout_key, "params": other_key},
            )
            loss, metrics = loss_fn(prediction.logits)
            return loss, (updated, {"loss": loss / self.loss_weight(stage), **metrics})

        trained = self._trained(state.params)
        grads, (updated, metrics) = jax.grad(forward, has_aux=True)(trained)
        updates, optimizer = self.optimizer.update(grads, state.optimizer, trained)
        params = state.params | optax.apply_updates(trained, updates)
        return state._replace(params=params, optimizer=optimizer, **updated), metrics

    def predict(self, state: TrainState, images: ImageSet, step: Callable | None = None) -> Any:
        """`eval_step`, or a `step` like it, on every image. The last batch is padded."""
        compiled = _compiled(step) if step else self._eval_step

        def by_image(positions: np.ndarray) -> Any:
            local = images.read(sharding.local_shard(positions))
            found = compiled(state.variables, sharding.place(local, sharding.by_batch()))
            return jax.tree.map(lambda x: np.asarray(x).swapaxes(0, 1), found)

        size = self.settings.batch_size
        every = with_progress(range(len(images)), "Scoring", "images")
        chunks = [call_padded(by_image, x, [size]) for x in in_batches(every, size)]
        return jax.tree.map(lambda *each: np.concatenate(each).swapaxes(0, 1), *chunks)
