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

from fbjax import runtime
from fbjax.classification.classifier import Classifier
from fbjax.classification.datasets.image_data import ImageData, sampled_fingerprint
from fbjax.classification.datasets.splits import training_parts
from fbjax.classification.evaluate.predictions import Predictions
from fbjax.classification.evaluate.results import FittedClassifier, Tested
from fbjax.classification.evaluate.suspects import CrossValidated
from fbjax.classification.losses import Objective
from fbjax.classification.provenance import TrainedOn
from fbjax.classification.train.pretrained.choosing import Looks, choose_looks
from fbjax.classification.train.pretrained.distillation import distillation_loss
from fbjax.classification.train.pretrained.features import FeatureStore
from fbjax.classification.train.pretrained.heads import Head, cross_validate, fit_head, objective_at
from fbjax.classification.train.pretrained.known import fit_known
from fbjax.classification.train.pretrained.mixing import fit_mixing
from fbjax.classification.train.pretrained.settings import PretrainedSettings
from fbjax.data.augment import augment
from fbjax.data.batches import batch_positions, prefetched
from fbjax.data.image_set import assign_folds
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
    Pass,
    bound,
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
    """One look. `familiarity` is of the images that validate, each left out in turn."""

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
        self.calibration, self._has_test = held.select(held.distinct()), pool is data.train
        self.folds = assign_folds(self.train, _FOLDS)
        if (count := len(set(self.folds))) < _FOLDS:
            raise DataError(
                f"{data.name} has {count} different training images, and needs {_FOLDS}. "
                "Near-copies, or the frames of a video, count as one."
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
        self._store = FeatureStore(backbone.config, self._backbone, self.pixels, data_dir)
        self.fingerprint = f"{data.fingerprint or sampled_fingerprint(data)}+{self._store.checksum}"
        self.facts = data.facts() | {"checksum of the backbone": self._store.checksum}
        self._eval_step = runtime.tuned_jit(self._embed_adapted)

    def splits_as_format(self, version: int) -> bool:
        return not self._adapted or self.data.copies_as_format(version)

    def _fit_head(self, features: np.ndarray, objective: Objective, rows: Any) -> Head:
        penalty, labels = self.settings.head_penalty, self.train.labels[rows]
        return fit_head(features[rows], labels, self.data.taxonomy, objective, penalty)

    @functools.cached_property
    def _teacher(self) -> tuple[np.ndarray, Head, float]:
        """The full pass's features of the training images, a head for them, and their variance."""
        last = self.network.iterations - 1
        features = self._store.features(self.train, self.config.look(last))
        objective = objective_at(last, last + 1, self.settings.objective)
        rows = self._adapter_train_indices
        variance = features[rows].var(0, np.float32).mean() + 1e-12
        return features, self._fit_head(features, objective, rows), float(variance)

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

    def _fit_look(self, features: np.ndarray, look: Pass, objective: Objective) -> _FittedLook:
        _log.info("Fitting the head for %d pixels.", look.size)
        fit = functools.partial(self._fit_head, features, objective)
        folds = with_progress(range(1 if look.adapter else _FOLDS), "Cross-validating", "folds")
        logits, distinct = cross_validate(features, self.folds, fit, folds), self.train.distinct()
        scored = np.isin(distinct, self._scored)
        unseen = scored | (not look.adapter)
        known, familiar = fit_known(features[distinct], self.train.labels[distinct], unseen)
        held_out = CrossValidated(features, logits)
        return _FittedLook(fit(slice(None)), known, held_out, familiar[scored])

    def _choose_looks(self) -> Looks:
        settings, pixels = self.settings, self.pixels
        whole = pixels.stretch and pixels.side == pixels.size
        if not (settings.whole_frame and whole) or self.train.files is None:
            return Looks(self.config)
        keep = bool(settings.sizes or self._adapted or settings.objective.curriculum)
        penalty = settings.head_penalty
        return choose_looks(self._store, self.config, self.train, self.folds, penalty, keep)

    def finish(self, state: AdapterState, progress: Progress) -> FittedClassifier:
        started, data, store = time.monotonic(), self.data, self._store
        store.adapters = adapters = jax.device_get(state.adapters)
        config, steering = chosen = self._choose_looks()
        network = MultiScaleNetwork(config, self.network.classes)
        every = range(network.iterations)

        splits = {"train": self.train, "calibration": self.calibration, "test": data.test}
        splits |= {"validation": data.validation} if data.validation else {}
        features, where = chosen.features(store, self.train, self.folds)
        objectives = (objective_at(t, len(every), self.settings.objective) for t in every)
        looks = map(self._fit_look, features, map(config.look, every), objectives)
        heads, knowns, held_out, familiar = zip(*looks, strict=True)
        scored = self.train.select(self._scored)
        unseen = np.stack([x.logits[self._scored] for x in held_out])
        mixing = fit_mixing(unseen, scored.labels, [network.follows(t) for t in every])

        def run(split: str) -> Tested:
            """Training images get their cross-validated answers."""
            logits, found, boxes = unseen, familiar, None if where is None else where[self._scored]
            if split != "train":
                features, boxes = chosen.features(store, splits[split])
                logits = np.stack([head(x) for head, x in zip(heads, features, strict=True)])
                wide = (x.astype(np.float32) for x in features)
                found = tuple(map(jax.jit(familiarity.familiarity), wide, knowns))
            return Tested(mixing(logits), np.stack(found), alone=logits, where=boxes)

        def predictions(split: str) -> Predictions:
            split = split if splits.get(split) else "train"
            logits, found, *_ = run(split)
            labels = (scored if split == "train" else splits[split]).labels
            return Predictions.of_logits(logits, labels, data.taxonomy, found)

        known = Calibration(predictions("calibration").outcomes)
        if not self.calibration:
            known = known._replace(cross_validated=True, images="training images")
        params = {"backbone": self._backbone, **head_params(heads), **mixing._asdict()}
        params |= {"pointer": steering.pointer._asdict()} if steering else {}
        by_look = {config.name(t): x._asdict() for t, x in enumerate(knowns)}
        variables = {"params": params, familiarity.COLLECTION: by_look}
        variables |= {COLLECTION: adapters} if adapters else {}
        pixels = dataclasses.replace(self.pixels, looks_closer=config.closer)
        model = Classifier(
            network, data.taxonomy, pixels, variables, known, TrainedOn.of(self.train)
        )
        split, test = ("test", data.test) if self._has_test else ("train", scored)
        validation = predictions("validation")
        progress.seconds += time.monotonic() - started
        last = held_out[-1]._replace(where=where)
        if steering:  # What the look before believed counts too.
            last = last._replace(logits=mixing(np.stack([x.logits for x in held_out]))[-1])
        predict, size = functools.partial(run, split), self.settings.batch_size
        return FittedClassifier(model, data, self.train, test, validation, predict, size, last)

    def load_model(self, folder: Path) -> Classifier:
        return load_as(Classifier, folder)
