"""Training an image classifier."""

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fbjax import runtime
from fbjax.data.augment import Augmentation, augment
from fbjax.data.batches import batch_positions, prefetched
from fbjax.data.image_set import ImageData, ImageSet, hold_out
from fbjax.data.pixels import PixelFormat
from fbjax.errors import DataError, require
from fbjax.feedback import cost
from fbjax.feedback.architecture import Architecture
from fbjax.feedback.baselines import build_network
from fbjax.feedback.losses import Objective, feedback_loss
from fbjax.feedback.metrics import classification_metrics
from fbjax.inference.calibration import Outcomes
from fbjax.inference.classifier import Classifier
from fbjax.inference.loading import load_as
from fbjax.settings import setting
from fbjax.training import loop, sharding
from fbjax.training.checkpoints import Progress
from fbjax.training.optimizers import Optimization, build_optimizer
from fbjax.training.run_settings import RunSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierSettings(RunSettings):
    """How to train a classifier. The defaults are the Feedback Networks authors' recipe."""

    architecture: Architecture = Architecture()
    objective: Objective = Objective()
    optimization: Optimization = Optimization()
    augmentation: Augmentation = Augmentation()
    epochs: float = setting(164.0, "The run's length, unless `steps` gives it.", at_least=1e-6)
    batch_size: int = setting(64, "Images in a step, over all devices.", at_least=2)
    first_only_share: float = setting(
        0.0, "Share of the steps, at the start, that run one iteration.", at_least=0, at_most=0.95
    )
    validation_share: float = setting(
        0.05, "Share of the training images held out for the curves.", at_least=1e-6, at_most=0.45
    )
    calibration_share: float = setting(
        0.05, "Share held out for calibration alone.", at_least=0, at_most=0.45
    )
    init_from: str = setting("", "A shipped model's name or a run's folder, to fine-tune.")

    def __post_init__(self) -> None:
        super().__post_init__()
        curriculum, answers = self.objective.curriculum, self.architecture.answers
        require(
            curriculum <= answers,
            f"curriculum={curriculum} ends after the network's {answers} iterations.",
        )


class TrainState(NamedTuple):
    """The network's variables, and the optimiser's."""

    params: Any
    batch_stats: Any
    optimizer: optax.OptState

    @property
    def variables(self) -> dict[str, Any]:
        """What `apply` takes."""
        return {"params": self.params, "batch_stats": self.batch_stats}


class Classification:
    """A `loop.Task`. Its stage is the number of iterations to train."""

    name = "classification"

    def __init__(self, settings: ClassifierSettings, data: ImageData):
        require(
            settings.batch_size % jax.device_count() == 0,
            f"batch_size={settings.batch_size} does not divide among {jax.device_count()} devices.",
        )
        require(
            data.taxonomy.group_names or not settings.objective.curriculum,
            "The curriculum needs groups of classes, and this data has none. Set curriculum to 0.",
        )
        self.settings, self.data, self.fingerprint = settings, data, data.fingerprint
        shares = (settings.validation_share, settings.calibration_share)
        self.train, self.validation, self.calibration = hold_out(data.train, *shares)
        if not len(self.validation):
            raise DataError(f"{data.name} has too few images to hold any out for validation.")
        by_epochs = math.ceil(settings.epochs * len(self.train) / settings.batch_size)
        self.steps: int = settings.steps or by_epochs
        self.network = build_network(settings.architecture, len(data.taxonomy.class_names))
        self.optimizer = build_optimizer(settings.optimization, self.steps)
        self.pixels = PixelFormat.measure(self.train)
        self.parent = load_as(Classifier, settings.init_from) if settings.init_from else None
        if self.parent:
            self.pixels = dataclasses.replace(self.parent.pixels, size=self.pixels.size)
            self._check_parent(self.parent)
        self._logits = runtime.tuned_jit(
            lambda variables, images: self.network.apply(variables, self.pixels.normalize(images))[
                0
            ],
            out_shardings=sharding.replicated(),
        )

    def _check_parent(self, parent: Classifier) -> None:
        mine, theirs = vars(self.settings.architecture), vars(parent.architecture)
        differing = [k for k in mine if mine[k] != theirs[k] and k not in ("precision", "remat")]
        require(
            not differing,
            f"To fine-tune {self.settings.init_from}, keep its architecture: "
            + ", ".join(f"{name}={theirs[name]}" for name in differing),
        )

    def initial_state(self, key: jax.Array) -> TrainState:
        image = jnp.zeros((1, self.pixels.size, self.pixels.size, 3))
        variables = jax.jit(self.network.init)(key, image)
        if self.parent:
            dense = variables["params"]["head"]["dense"]
            variables = jax.tree.map(np.array, self.parent.variables)
            if self.parent.class_names != self.data.taxonomy.class_names:
                variables["params"]["head"]["dense"] = dense
        return TrainState(**variables, optimizer=jax.jit(self.optimizer.init)(variables["params"]))

    def batches(self, start: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        def read(step: int) -> tuple[np.ndarray, np.ndarray]:
            size, seed = self.settings.batch_size, self.settings.seed
            positions = sharding.own_share(batch_positions(step, len(self.train), size, seed))
            return self.train.read(positions), self.train.labels[positions]

        return prefetched(read, start, self.steps)

    def stage(self, progress: Progress) -> int | None:
        if progress.step >= self.steps:
            return None
        early = progress.step < int(self.settings.first_only_share * self.steps)
        return 1 if early else self.settings.architecture.answers

    def update(
        self, stage: int, state: TrainState, batch: Any, key: jax.Array
    ) -> tuple[TrainState, dict[str, jax.Array]]:
        images, labels = batch
        images = augment(key, self.pixels.normalize(images), self.settings.augmentation)

        def loss_of(params: Any) -> tuple[jax.Array, Any]:
            variables = {**state.variables, "params": params}
            (logits, _), new = self.network.apply(
                variables, images, train=True, iterations=stage, mutable="batch_stats"
            )
            loss = feedback_loss(logits, labels, self.data.taxonomy, self.settings.objective)
            return loss, (new["batch_stats"], (logits[-1].argmax(-1) == labels).mean())

        (loss, (statistics, top1)), grads = jax.value_and_grad(loss_of, has_aux=True)(state.params)
        updates, optimizer = self.optimizer.update(grads, state.optimizer, state.params)
        state = TrainState(optax.apply_updates(state.params, updates), statistics, optimizer)
        return state, {"loss": loss, "train_top1": top1}

    def _predict(self, state: TrainState, images: ImageSet) -> np.ndarray:
        """Logits [T, N, classes] for every image: the last batch is padded, not dropped."""
        size, chunks = self.settings.batch_size, []
        for start in range(0, len(images), size):
            positions = np.minimum(np.arange(start, start + size), len(images) - 1)
            batch = sharding.place(images.read(sharding.own_share(positions)), sharding.by_batch())
            chunks.append(np.asarray(self._logits(state.variables, batch)))
        return np.concatenate(chunks, axis=1)[:, : len(images)]

    def _score(self, state: TrainState, images: ImageSet) -> dict[str, list[float]]:
        logits = self._predict(state, images)
        return classification_metrics(logits, images.labels, self.data.taxonomy)

    def review(self, state: TrainState, progress: Progress) -> dict[str, Any]:
        return {f"val_{k}": v for k, v in self._score(state, self.validation).items()}

    def finish(self, state: TrainState, progress: Progress) -> tuple[Classifier, dict[str, Any]]:
        taxonomy, outcomes = self.data.taxonomy, None
        if len(self.calibration):
            probabilities = np.asarray(jax.nn.softmax(self._predict(state, self.calibration)))
            outcomes = Outcomes.of(probabilities, self.calibration.labels, taxonomy)
        variables = jax.device_get(state.variables)
        model = Classifier(self.settings.architecture, taxonomy, self.pixels, variables, outcomes)
        splits = {"train": self.train, "validation": self.validation}
        splits |= {"calibration": self.calibration, "test": self.data.test}
        return model, {
            **self._score(state, self.data.test),
            **self.review(state, progress),
            "macs": model.macs,
            "parameters": cost.count_parameters(variables),
            "graph_depth": cost.graph_depths(self.settings.architecture),
            "data": self.data.name,
            "groups": len(taxonomy.group_names),
            "class_names": taxonomy.class_names,
            "images": {name: len(images) for name, images in splits.items()},
            "skipped": self.data.skipped,
        }


def train_classifier(
    settings: ClassifierSettings, data: ImageData, workdir: str | Path
) -> dict[str, Any]:
    """Trains or resumes, scores the test split once, fills `workdir` and returns the results."""
    return loop.train(Classification(settings, data), workdir)
