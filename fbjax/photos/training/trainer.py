"""Training over a pretrained backbone: adapters by gradient steps, if any, and then the heads."""

import dataclasses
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

from fbjax.classification.datasets.image_data import ImageData, sampled_fingerprint
from fbjax.classification.datasets.splits import training_parts
from fbjax.classification.provenance import TrainedOn
from fbjax.classification.results import FittedClassifier, Tested
from fbjax.data.augment import augment
from fbjax.data.batches import batch_positions, prefetched
from fbjax.data.holding_out import NO_FOLD, assign_folds
from fbjax.data.image_set import ImageSet
from fbjax.data.padding import call_padded, in_batches
from fbjax.inference.early_exit.promises import Calibration
from fbjax.inference.predictions import Predictions
from fbjax.networks import image_network
from fbjax.photos.backbones import familiarity
from fbjax.photos.backbones.adapter import COLLECTION
from fbjax.photos.backbones.checkpoint import read_backbone, read_preprocessing
from fbjax.photos.backbones.multiscale import (
    MultiScaleConfig,
    MultiScaleNetwork,
    bound,
    default_sizes,
    head_params,
)
from fbjax.photos.classifier import Classifier
from fbjax.photos.training.choosing import Looks, choose_looks
from fbjax.photos.training.distillation import distillation_loss
from fbjax.photos.training.features import FeatureStore
from fbjax.photos.training.fitting import FittedDesign, Training, fit_design
from fbjax.photos.training.heads import Head, fit_head, objective_at
from fbjax.photos.training.settings import PretrainedSettings
from fbjax.photos.training.suspects import CrossValidated, FittedWithSuspects
from fbjax.storage.models import load_as
from fbjax.system import runtime
from fbjax.system.errors import DataError
from fbjax.training import sharding
from fbjax.training.checkpoints import Progress
from fbjax.training.optimizers import rate_schedule
from fbjax.training.task import DataRecord, Task

_log = logging.getLogger(__name__)
_FOLDS = 5


class AdapterState(NamedTuple):
    """All are empty if there are no adapters. `frozen` holds the backbone."""

    adapters: Any
    optimizer: Any
    frozen: Any


class PretrainedClassification(Task):
    """The task.

    With 10 to 30 images a class, none can be spared, so the heads are cross-validated. That is the
    run's score too, unless the data came with a test split. Adapters cost too much to train for
    each fold. They leave out the first, only it validates, and a test split is held out.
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
            knows_unknown=True,
        )
        self.network = MultiScaleNetwork(self.config, len(data.taxonomy.class_names))
        settings.objective.check(len(sizes), data.taxonomy)
        if self.pixels.side < sizes[-1]:
            _log.warning(
                "Warning: the images have %d pixels, and will be enlarged to %d. To read files at "
                "the backbone's size, pass the settings to the loader as `pretrained`.",
                *(self.pixels.side, sizes[-1]),
            )

        self._adapted = [t for t in range(len(sizes)) if self.config.look(t).adapter]
        pool = data.train if self._adapted else data.undivided or data.train
        self.train, _, held = map(pool.select, training_parts(pool, 0, settings.calibration_share))
        self.calibration = held.select(held.one_of_each_series())
        self._has_test = pool is data.train
        self.folds = assign_folds(self.train, _FOLDS)
        self._scored = np.flatnonzero(self.folds == 0 if self._adapted else self.folds != NO_FOLD)
        if not len(self._scored):
            raise DataError(f"{data.name} has too few images to hold any out for a score.")
        self._adapter_train_indices = np.flatnonzero(self.folds)
        self.steps = 0
        if self._adapted:
            sharding.require_divisible(settings.batch_size)
            images = settings.epochs * len(self._adapter_train_indices)
            self.steps = settings.steps or math.ceil(images / settings.batch_size)
        rate = rate_schedule("linear", settings.learning_rate, self.steps)
        self._optimizer = optax.adam(rate, b2=0.99)

        self._backbone = backbone.params
        self._store = FeatureStore(backbone.config, self._backbone, self.pixels, data_dir)
        counts = len(self.train), len(data.validation or ()), len(self.calibration)
        record = DataRecord(
            fingerprint=data.fingerprint or sampled_fingerprint(data),
            facts=data.facts(self._has_test),
            summary=data.describe(*counts, self._has_test),
        )
        self.record = record.depending_on("the backbone", self._store.checksum)
        self._eval_step = runtime.tuned_jit(self._embed_adapted)

    @functools.cached_property
    def _teacher(self) -> tuple[np.ndarray, Head, float]:
        """The full pass's features of the training images, a head for them, and their variance."""
        last = self.network.iterations - 1
        features = self._store.features(self.train, self.config.look(last))
        objective = objective_at(last, last + 1, self.settings.objective)
        rows = self._adapter_train_indices
        variance = features[rows].var(0, np.float32).mean() + 1e-12
        labels, penalty = self.train.labels[rows], self.settings.head_penalty
        head = fit_head(features[rows], labels, self.data.taxonomy, objective, penalty)
        return features, head, float(variance)

    def initial_state(self, key: jax.Array) -> AdapterState:
        if not self._adapted:
            return AdapterState({}, {}, {})
        self._teacher  # noqa: B018 - Now, so that it is not timed as a step, nor traced.
        variables = functools.partial(
            image_network.initial_variables, self.network, self.pixels.side
        )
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
        backbone = bound(self.config.backbone, frozen, adapters)
        return [self.config.look(t).embed(backbone, images).features for t in self._adapted]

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
        held, size = self.train.select(self._scored), self.settings.batch_size

        def embed(positions: np.ndarray) -> list[np.ndarray]:
            images = jnp.asarray(held.read(positions))
            return self._eval_step(*local, self.pixels.normalize(images))

        parts = [call_padded(embed, x, [size]) for x in in_batches(range(len(held)), size)]
        logits = self._teacher[1](np.concatenate(parts, 1))
        return {"val_top1": (logits.argmax(-1) == held.labels).mean(1).tolist()}

    def _choose_looks(self) -> Looks:
        settings, pixels = self.settings, self.pixels
        whole = pixels.stretch and pixels.side == pixels.size
        if not (settings.whole_frame and whole) or self.train.files is None:
            return Looks(self.config)
        keep = bool(settings.sizes or self._adapted or settings.objective.curriculum)
        penalty = settings.head_penalty
        return choose_looks(self._store, self.config, self.train, self.folds, penalty, keep)

    def _model(self, design: FittedDesign, adapters: Any, known: Calibration) -> Classifier:
        (config, steering), heads, knowns, mixing, _ = design
        params = {"backbone": self._backbone, **head_params(heads), **mixing._asdict()}
        params |= {"pointer": steering.pointer._asdict()} if steering else {}
        by_look = {config.name(t): x._asdict() for t, x in enumerate(knowns)}
        variables = {"params": params, familiarity.COLLECTION: by_look}
        variables |= {COLLECTION: adapters} if adapters else {}
        pixels = dataclasses.replace(self.pixels, looks_closer=config.closer)
        network = MultiScaleNetwork(config, self.network.classes)
        trained_on = TrainedOn.of(self.train)
        return Classifier(network, self.data.taxonomy, pixels, variables, known, trained_on)

    def finish(self, state: AdapterState, progress: Progress) -> FittedWithSuspects:
        started, data, store = time.monotonic(), self.data, self._store
        store.adapters = adapters = jax.device_get(state.adapters)
        training = Training(
            self.settings, store, data.taxonomy, self.train, self.folds, self._scored
        )
        design = fit_design(training, self._choose_looks(), Looks(self.config))
        scored = self.train.select(self._scored)

        def run(images: ImageSet) -> Tested:
            """Training images get their cross-validated answers."""
            if images is scored:
                return design.held_out._replace(features=None).take(self._scored)
            return design.run(store, images)

        def predictions(images: ImageSet) -> Predictions:
            logits, familiar, *_ = run(images)
            return Predictions.of_logits(logits, images.labels, data.taxonomy, familiar)

        if self.calibration:
            known = Calibration(predictions(self.calibration).outcomes)
        else:
            outcomes = predictions(scored).outcomes.take(scored.one_of_each_series())
            known = Calibration(outcomes, cross_validated=True, images="training images")
        model, test = self._model(design, adapters, known), data.test if self._has_test else scored
        validation = predictions(data.validation or scored)
        progress.seconds += time.monotonic() - started
        logits, _, features, _, where = design.held_out
        assert features is not None
        last = CrossValidated(features[-1], logits[-1], where)
        size = self.settings.batch_size
        fitted = FittedClassifier(model, data, self.train, test, validation, run(test), size)
        return FittedWithSuspects(fitted, last)

    def load_model(self, folder: Path) -> Classifier:
        return load_as(Classifier, folder)
