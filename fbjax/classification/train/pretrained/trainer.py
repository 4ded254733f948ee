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
from fbjax.classification.evaluate.results import FittedClassifier, Tested
from fbjax.classification.evaluate.suspects import CrossValidated
from fbjax.classification.provenance import TrainedOn
from fbjax.classification.train.pretrained.distillation import distillation_loss
from fbjax.classification.train.pretrained.features import FeatureStore
from fbjax.classification.train.pretrained.heads import Head, fit_head, objective_at
from fbjax.classification.train.pretrained.known import fit_known
from fbjax.classification.train.pretrained.mixing import fit_mixing
from fbjax.classification.train.pretrained.settings import PretrainedSettings
from fbjax.data.augment import augment
from fbjax.data.batches import batch_positions, prefetched
from fbjax.data.image_set import ImageSet, assign_folds
from fbjax.data.padding import call_padded, in_batches
from fbjax.early_exit.promises import Calibration
from fbjax.errors import DataError
from fbjax.networks import protocol
from fbjax.networks.backbones import familiarity
from fbjax.networks.backbones.adapter import COLLECTION
from fbjax.networks.backbones.checkpoint import read_backbone, read_preprocessing
from fbjax.networks.backbones.multiscale import (
    MultiScaleConfig,
    MultiScaleNetwork,
    default_sizes,
    head_params,
)
from fbjax.progress import with_progress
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


class _FittedLook(NamedTuple):
    """One size. `familiarity` is of the images that validate, each left out in turn."""

    head: Head
    known: familiarity.Known
    held_out: CrossValidated
    familiarity: np.ndarray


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
            state=settings.state,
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

        self._adapted = [t for t in range(len(sizes)) if self.config.adapter(t)]
        pool = data.train if self._adapted else data.undivided or data.train
        self.train, _, held = map(pool.select, training_parts(pool, 0, settings.calibration_share))
        self.calibration, self._has_test = held.select(held.distinct()), pool is data.train
        self.folds = assign_folds(self.train, _FOLDS)
        if (count := len(set(self.folds))) < _FOLDS:
            raise DataError(
                f"{data.name} has {count} different training images, and needs {_FOLDS}."
            )
        counts = len(self.train), len(data.validation or ()), len(self.calibration)
        self.summary = data.describe(*counts, self._has_test)
        self._adapter_train_indices = np.flatnonzero(self.folds)
        distinct = self.train.distinct()
        self._scored = distinct[self.folds[distinct] == 0] if self._adapted else distinct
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

    def splits_as_format(self, version: int) -> bool:
        return not self._adapted or self.data.copies_as_format(version)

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
        held, size = self.train.select(self._scored), self.settings.batch_size

        def embed(positions: np.ndarray) -> list[np.ndarray]:
            images = jnp.asarray(held.read(positions))
            return self._eval_step(*local, self.pixels.normalize(images))

        parts = [call_padded(embed, x, [size]) for x in in_batches(range(len(held)), size)]
        logits = self._teacher[1](np.concatenate(parts, 1))
        return {"val_top1": (logits.argmax(-1) == held.labels).mean(1).tolist()}

    def _fit_look(self, t: int, adapters: Any) -> _FittedLook:
        (features,) = self._store.features(self.train, [t], adapters)
        _log.info("Fitting the head for %d pixels.", self.config.sizes[t])
        logits = np.zeros((len(self.train), self.network.classes), np.float32)
        only_first = self._adapted and t < self.network.iterations - 1
        folds = with_progress(range(1 if only_first else _FOLDS), "Cross-validating", "folds")
        for held in (self.folds == fold for fold in folds):
            logits[held] = self._fit_head(features, t, ~held)(features[held])
        distinct = self.train.distinct()
        scored = np.isin(distinct, self._scored)
        unseen = scored | (t not in self._adapted)
        known, familiar = fit_known(features[distinct], self.train.labels[distinct], unseen)
        head = self._fit_head(features, t, slice(None))
        return _FittedLook(head, known, CrossValidated(features, logits), familiar[scored])

    def finish(self, state: AdapterState, progress: Progress) -> FittedClassifier:
        started, adapters = time.monotonic(), jax.device_get(state.adapters)
        data, own, every = self.data, self.config.state, range(self.network.iterations)
        looks = [self._fit_look(t, adapters) for t in every]
        heads, knowns, held_out, familiar = zip(*looks, strict=True)
        scored = self.train.select(self._scored)
        unseen = np.stack([x.logits[self._scored] for x in held_out])
        mixing, twin = (fit_mixing(unseen, scored.labels, on) for on in (own, not own))

        def run(images: ImageSet) -> Tested:
            """Training images get their cross-validated answers."""
            logits, found = unseen, familiar
            if images is not scored:
                features = self._store.features(images, every, adapters).astype(np.float32)
                logits = np.stack([head(x) for head, x in zip(heads, features, strict=True)])
                found = tuple(map(jax.jit(familiarity.familiarity), features, knowns))
            return Tested(mixing(logits), np.stack(found), twin_logits=twin(logits))

        def predictions(images: ImageSet) -> Predictions:
            logits, found, *_ = run(images)
            return Predictions.of_logits(logits, images.labels, data.taxonomy, found)

        known = Calibration(predictions(self.calibration or scored).outcomes)
        if not self.calibration:
            known = known._replace(cross_validated=True, images="training images")
        params = {"backbone": self._backbone, **head_params(heads), **mixing._asdict()}
        by_size = {f"size{n}": x._asdict() for n, x in zip(self.config.sizes, knowns, strict=True)}
        variables = {"params": params, familiarity.COLLECTION: by_size}
        variables |= {COLLECTION: adapters} if adapters else {}
        trained_on = TrainedOn.of(self.train)
        model = Classifier(self.network, data.taxonomy, self.pixels, variables, known, trained_on)
        test = data.test if self._has_test else scored
        validation = predictions(data.validation or scored)
        progress.seconds += time.monotonic() - started
        predict, size = functools.partial(run, test), self.settings.batch_size
        return FittedClassifier(
            model, data, self.train, test, validation, predict, size, held_out[-1]
        )

    def load_model(self, folder: Path) -> Classifier:
        return load_as(Classifier, folder)
