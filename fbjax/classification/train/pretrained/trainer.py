"""Training over a pretrained backbone: adapters by gradient steps, if any, and then the heads."""

import functools
import logging
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fbjax import runtime
from fbjax.classification.classifier import Classifier
from fbjax.classification.datasets.image_data import ImageData, sampled_fingerprint
from fbjax.classification.datasets.splits import training_parts
from fbjax.classification.evaluate.predictions import Predictions
from fbjax.classification.evaluate.results import FittedClassifier
from fbjax.classification.provenance import TrainedOn
from fbjax.classification.train.pretrained.distillation import distillation_loss
from fbjax.classification.train.pretrained.features import FeatureStore
from fbjax.classification.train.pretrained.heads import Head, fit_head, objective_at
from fbjax.classification.train.pretrained.mixing import fit_mixing
from fbjax.classification.train.pretrained.settings import PretrainedSettings
from fbjax.data.augment import augment
from fbjax.data.batches import batch_positions, prefetched
from fbjax.data.image_set import ImageSet, assign_folds
from fbjax.data.padding import call_padded, in_batches
from fbjax.early_exit.promises import Calibration
from fbjax.errors import DataError
from fbjax.networks import protocol
from fbjax.networks.backbones.adapter import COLLECTION
from fbjax.networks.backbones.checkpoint import read_backbone, read_preprocessing
from fbjax.networks.backbones.multiscale import (
    MultiScaleConfig,
    MultiScaleNetwork,
    default_sizes,
    head_params,
)
from fbjax.storage.models import load_as
from fbjax.training import sharding
from fbjax.training.checkpoints import Progress
from fbjax.training.optimizers import rate_schedule
from fbjax.training.task import Task

_log = logging.getLogger(__name__)
_FOLDS = 5


class AdapterState(NamedTuple):
    """All are empty if there are no adapters. `frozen` holds the backbone."""

    adapters: Any
    optimizer: Any
    frozen: Any


class PretrainedClassification(Task):
    """The task.

    With 10 to 30 images a class, none can be spared, so the heads are cross-validated. Adapters
    cost too much to train for each fold. They leave out the first, and only it is scored.
    """

    headline = ("loss", "val_top1")
    settings: PretrainedSettings
    steps: int

    def __init__(self, settings: PretrainedSettings, data: ImageData, data_dir: str | Path | None):
        self.settings, self.data = settings, data
        own, backbone = read_preprocessing(settings.backbone), read_backbone(settings.backbone)
        self.pixels = data.pixel_format(own.mean, own.deviation)
        sizes = settings.sizes or default_sizes(own.window, backbone.config.stride)
        self.config = MultiScaleConfig(
            backbone=backbone.config,
            sizes=sizes,
            adapter_ranks=settings.adapter_ranks,
            state=settings.state,
        )
        self.network = MultiScaleNetwork(self.config, len(data.taxonomy.class_names))
        settings.objective.check(len(sizes), data.taxonomy)
        if self.pixels.side < sizes[-1]:
            _log.warning(
                "Warning: the images have %d pixels, and will be enlarged to %d. To read files at "
                "the backbone's size, pass the settings to the loader as `pretrained`.",
                *(self.pixels.side, sizes[-1]),
            )

        parts = training_parts(data.train, 0, settings.calibration_share)
        self.train, _, self.calibration = map(data.train.select, parts)
        self.folds = assign_folds(self.train, _FOLDS)
        if (count := len(set(self.folds))) < _FOLDS:
            raise DataError(
                f"{data.name} has {count} different training images, and needs {_FOLDS}."
            )
        self.summary = data.describe(
            len(self.train), len(data.validation or ()), len(self.calibration)
        )
        self._adapted = [t for t in range(len(sizes)) if self.config.adapter(t)]
        self._adapter_train_indices = np.flatnonzero(self.folds)
        self.steps = 0
        if self._adapted:
            sharding.require_divisible(settings.batch_size)
            images = settings.epochs * len(self._adapter_train_indices)
            self.steps = settings.steps or math.ceil(images / settings.batch_size)
        rate = rate_schedule("linear", settings.learning_rate, self.steps)
        self._optimizer = optax.adam(rate, b2=0.99)

        self._backbone = backbone.params
        self._store = FeatureStore(self.config, self._backbone, self.pixels, data_dir)
        self.fingerprint = f"{data.fingerprint or sampled_fingerprint(data)}+{self._store.checksum}"
        self.facts = data.facts() | {"checksum of the backbone": self._store.checksum}
        self._eval_step = runtime.tuned_jit(self._embed_adapted)

    def _fit_head(self, features: np.ndarray, t: int, rows: Any) -> Head:
        objective = objective_at(t, self.network.iterations, self.settings.objective)
        penalty, labels = self.settings.head_penalty, self.train.labels[rows]
        return fit_head(features[rows], labels, self.data.taxonomy, objective, penalty)

    @functools.cached_property
    def _teacher(self) -> tuple[np.ndarray, Head, float]:
        """The full pass's features of the training images, a head for them, and their variance."""
        last = self.network.iterations - 1
        (features,) = self._store.features(self.train, [last])
        rows = self._adapter_train_indices
        variance = features[rows].var(0, np.float32).mean() + 1e-12
        return features, self._fit_head(features, last, rows), float(variance)

    def initial_state(self, key: jax.Array) -> AdapterState:
        if not self._adapted:
            return AdapterState({}, {}, {})
        self._teacher  # noqa: B018 - Now, so that it is not timed as a step, nor traced.
        variables = functools.partial(protocol.initial_variables, self.network, self.pixels.side)
        adapters = runtime.jit_once(lambda key: variables(key)[COLLECTION])(key)
        optimizer = runtime.jit_once(self._optimizer.init)(adapters)
        return AdapterState(adapters, optimizer, self._backbone)

    def trained_arrays(self, state: AdapterState) -> Any:
        return state.adapters

    def batches(self, start: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rows, size, seed = self._adapter_train_indices, self.settings.batch_size, self.settings.seed

        def read(step: int) -> tuple[np.ndarray, np.ndarray]:
            positions = sharding.local_shard(rows[batch_positions(step, len(rows), size, seed)])
            return self.train.read(positions), self._teacher[0][positions].astype(np.float32)

        return prefetched(read, start, self.steps)

    def stage(self, progress: Progress) -> str | None:
        return "adapters" if progress.step < self.steps else None

    def _embed_adapted(self, frozen: Any, adapters: Any, images: jax.Array) -> list[Any]:
        return [self.config.embed(frozen, adapters, images, t) for t in self._adapted]

    def train_step(
        self, stage: str, state: AdapterState, batch: Any, key: jax.Array
    ) -> tuple[AdapterState, dict]:
        (images, wanted), (_, head, variance) = batch, self._teacher
        images = augment(key, self.pixels.normalize(images), self.settings.augmentation)

        def loss_fn(adapters: Any) -> jax.Array:
            found = self._embed_adapted(state.frozen, adapters, images)
            return jnp.stack([distillation_loss(x, wanted, head, variance) for x in found]).mean()

        loss, grads = jax.value_and_grad(loss_fn)(state.adapters)
        updates, optimizer = self._optimizer.update(grads, state.optimizer)
        adapters = optax.apply_updates(state.adapters, updates)
        return state._replace(adapters=adapters, optimizer=optimizer), {"loss": loss}

    def evaluate(self, state: AdapterState, progress: Progress) -> dict[str, Any]:
        """The adapted passes on the first fold, through the full pass's head."""
        local = jax.device_put(jax.device_get((state.frozen, state.adapters)))
        held, size = self.train.select(np.flatnonzero(self.folds == 0)), self.settings.batch_size

        def embed(positions: np.ndarray) -> list[np.ndarray]:
            images = jnp.asarray(held.read(positions))
            return self._eval_step(*local, self.pixels.normalize(images))

        parts = [call_padded(embed, x, [size]) for x in in_batches(range(len(held)), size)]
        logits = self._teacher[1](np.concatenate(parts, 1))
        return {"val_top1": (logits.argmax(-1) == held.labels).mean(1).tolist()}

    def _fit_heads(self, adapters: Any) -> tuple[list[Head], np.ndarray, np.ndarray]:
        """The heads; logits [T, n, classes] from heads that had not seen the images; the labels."""
        scored = range(1 if self._adapted else _FOLDS)
        labels = np.concatenate([self.train.labels[self.folds == fold] for fold in scored])
        heads = []
        unseen = np.empty((self.network.iterations, len(labels), self.network.classes), "f")
        for t, logits in enumerate(unseen):
            (features,) = self._store.features(self.train, [t], adapters)
            _log.info("Fitting the head for %d pixels.", self.config.sizes[t])
            heads.append(self._fit_head(features, t, slice(None)))
            held = (self.folds == fold for fold in scored)
            np.concatenate([self._fit_head(features, t, ~x)(features[x]) for x in held], out=logits)
        return heads, unseen, labels

    def finish(self, state: AdapterState, progress: Progress) -> FittedClassifier:
        started, adapters = time.monotonic(), jax.device_get(state.adapters)
        taxonomy, own, every = self.data.taxonomy, self.config.state, range(self.network.iterations)
        heads, unseen, labels = self._fit_heads(adapters)
        mixings = {on: fit_mixing(unseen, labels, on) for on in (False, True)}

        def logits(features: np.ndarray, on: bool) -> np.ndarray:
            return mixings[on](np.stack([head(x) for head, x in zip(heads, features, strict=True)]))

        def predict(images: ImageSet, on: bool = own) -> Any:
            features = self._store.features(images, every, adapters)
            return logits(features, on), features

        def held_out(images: ImageSet | None, on: bool) -> Predictions:
            """Of these images, or if there are none, of the cross-validation."""
            if not images:
                return Predictions.of_logits(mixings[on](unseen), labels, taxonomy)
            return Predictions.of_logits(predict(images, on)[0], images.labels, taxonomy)

        about: Any = (
            {} if self.calibration else {"cross_validated": True, "images": "training images"}
        )
        known = {
            on: Calibration(held_out(self.calibration, on).outcomes, **about) for on in mixings
        }
        params = {"backbone": self._backbone, **head_params(heads), **mixings[own]._asdict()}
        variables = {"params": params, **({COLLECTION: adapters} if adapters else {})}
        trained_on = TrainedOn.of(self.train)
        model = Classifier(self.network, taxonomy, self.pixels, variables, known[own], trained_on)
        validation, size = held_out(self.data.validation, own), self.settings.batch_size
        twin = known[not own], functools.partial(logits, on=not own)
        progress.seconds += time.monotonic() - started
        return FittedClassifier(model, self.data, self.train, validation, predict, size, twin)

    def load_model(self, folder: Path) -> Classifier:
        return load_as(Classifier, folder)
