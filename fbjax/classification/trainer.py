"""Training an image classifier."""

import dataclasses
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import scipy.special

from fbjax import storage
from fbjax.classification import probes, provenance, report
from fbjax.classification.calibration import Outcomes
from fbjax.classification.cascade import Cascade
from fbjax.classification.classifier import Classifier
from fbjax.classification.image_data import ImageData, sampled_fingerprint
from fbjax.classification.losses import feedback_loss, iteration_weights
from fbjax.classification.metrics import classification_metrics
from fbjax.classification.policy import Calibration
from fbjax.classification.pretrained.settings import PretrainedSettings
from fbjax.classification.pretrained.trainer import PretrainedClassification
from fbjax.classification.provenance import TrainedOn
from fbjax.classification.saved import SavedClassifier
from fbjax.classification.settings import ClassifierSettings
from fbjax.classification.splits import training_parts
from fbjax.classification.stateless import stateless_top1
from fbjax.data.augment import augment, cutmix
from fbjax.data.batches import easy_first_positions
from fbjax.data.image_set import ImageSet, hold_out
from fbjax.data.padding import in_batches
from fbjax.data.pixels import PixelFormat
from fbjax.errors import DataError, require
from fbjax.networks import cost, custom, fine_tuning
from fbjax.networks.architecture import Architecture
from fbjax.networks.building import build_network, to_spec
from fbjax.networks.protocol import Variables
from fbjax.saved_models import load_as, read_model
from fbjax.training import loop
from fbjax.training.checkpoints import Progress
from fbjax.training.run_folder import is_format_1
from fbjax.training.supervised import CHEAP_STAGES, Metrics, Supervised, TrainState


class Classification(Supervised):
    """The task. `module` is a user's own network, if they gave one."""

    name = "classification"
    report = report
    headline = ("loss", "val_top1")
    settings: ClassifierSettings

    def __init__(
        self,
        settings: ClassifierSettings,
        data: ImageData,
        module: nn.Module | None = None,
        format_1: bool = False,
    ):
        self.format_1 = format_1
        classes = len(data.taxonomy.class_names)
        self.spec = settings.architecture if module is None else to_spec(module, classes)
        if isinstance(self.spec, Architecture):
            require(
                settings.architecture in (self.spec, Architecture()),
                "network and settings.architecture describe different networks. Give one.",
            )
            settings, module = dataclasses.replace(settings, architecture=self.spec), None
        self.settings, self.data, self.module = settings, data, module
        network = build_network(self.spec, classes)
        settings.objective.check(network.iterations, data.taxonomy)
        require(network.auxiliary_heads or not settings.aux_only, "aux_only needs aux_heads.")
        settings.warn_if_ignored(custom.KIND if module else settings.architecture.network)

        self.fingerprint = data.fingerprint or sampled_fingerprint(data)
        self.facts = data.facts()
        self.parent = self._read_parent() if settings.init_from else None
        train, self.validation, self.calibration = self._split()
        if not len(self.validation):
            raise DataError(f"{data.name} has too few images to hold any out for validation.")
        self.summary = data.describe(len(train), len(self.validation), len(self.calibration))
        like = self.parent.pixels if self.parent else PixelFormat.measure(train)
        pixels = data.pixel_format(like.mean, like.deviation)
        super().__init__(network, classes, train, pixels)

        if module:
            described = custom.describe(module, classes, pixels.side)
            self.settings_overrides = {"architecture": described} | dict.fromkeys(CHEAP_STAGES, 0.0)
        if settings.aux_only:
            self.trained_layers = network.auxiliary_heads
        self._by_ease = self._order_by_ease() if settings.order_by else None

    def _split(self) -> tuple[ImageSet, ImageSet, ImageSet]:
        """The images to train on, to validate and to calibrate."""
        settings, data, images = self.settings, self.data, self.data.train
        share, seen = settings.calibration_share, None
        self._inherited = TrainedOn()
        if parent := self.parent:
            own = data.pixel_format(parent.pixels.mean, parent.pixels.deviation)
            related = not set(parent.taxonomy.class_names).isdisjoint(data.taxonomy.class_names)
            seen = provenance.seen_by_parent(
                parent.trained_on, images, own == parent.pixels, related
            )
            self._inherited = parent.trained_on._replace(partial=seen is None)
            share = provenance.calibration_share(share, images, seen, settings.init_from)
        if self.format_1:  # It has trained on the rest, so no others can take the place of these.
            shares = settings.validation_share, settings.calibration_share
            train, validation, calibration = hold_out(images, *shares)
            if parent:
                calibration = provenance.unseen_or_none(calibration, self._inherited)
            return train, validation, calibration
        validation_share = settings.validation_share if data.validation is None else 0
        parts = training_parts(images, validation_share, share, seen)
        train, validation, calibration = map(images.select, parts)
        return train, data.validation or validation, calibration

    def _read_parent(self) -> SavedClassifier:
        parent = SavedClassifier.read(*read_model(self.settings.init_from, Classifier))
        fine_tuning.require_same_network(self.spec, parent.network, self.settings.init_from)
        same_classes = parent.taxonomy.class_names == self.data.taxonomy.class_names
        require(same_classes or not self.settings.aux_only, "aux_only needs the model's classes.")
        self.facts["checksum of init_from"] = checksum = storage.checksum(parent.network.arrays)
        self.fingerprint += "+" + checksum
        return parent

    def _order_by_ease(self) -> np.ndarray:
        saved = SavedClassifier.read(*read_model(self.settings.order_by, Classifier))
        same_classes = saved.taxonomy.class_names == self.data.taxonomy.class_names
        require(same_classes, f"{self.settings.order_by} was trained on other classes.")
        teacher = Classifier.from_saved(saved, None if saved.network.built_in else self.module)
        self.facts["checksum of order_by"] = checksum = teacher.weights_checksum
        self.fingerprint += "+" + checksum
        train, every = self.train, np.arange(len(self.train))
        images = (image for part in in_batches(every, 256) for image in train.read(part))
        return np.argsort(-teacher.probabilities(images)[-1, every, train.labels], kind="stable")

    def positions(self, step: int) -> np.ndarray:
        if self._by_ease is None:
            return super().positions(step)
        size, seed = self.settings.batch_size, self.settings.seed
        return easy_first_positions(step, self.steps, self._by_ease, size, seed)

    def initial_variables(self, key: jax.Array) -> Variables:
        fresh = super().initial_variables(key)
        if not self.parent:
            return fresh
        old, new = self.parent.taxonomy.class_names, self.data.taxonomy.class_names
        changed = None if old == new else (len(old), len(new))
        return fine_tuning.inherit_variables(fresh, self.parent.network, changed)

    def loss_weight(self, stage: range) -> float:
        return float(iteration_weights(len(stage), self.settings.objective).sum())

    def train_step(
        self, stage: range, state: TrainState, batch: Any, key: jax.Array
    ) -> tuple[TrainState, Metrics]:
        (images, labels), settings, taxonomy = batch, self.settings, self.data.taxonomy
        # `augment` uses the keys that the batch's positions fold in.
        cutmix_key, network_key = (jax.random.fold_in(key, len(images) + i) for i in range(2))
        images = augment(key, self.pixels.normalize(images), settings.augmentation)
        targets = jax.nn.one_hot(labels, len(taxonomy.class_names))
        if largest := settings.augmentation.cutmix:
            images, targets = cutmix(cutmix_key, images, targets, largest)

        def loss_fn(logits: jax.Array) -> tuple[jax.Array, Metrics]:
            loss = feedback_loss(logits, targets, taxonomy, settings.objective)
            return loss, {"train_top1": (logits[-1].argmax(-1) == labels).mean()}

        return self.gradient_step(stage, state, images, loss_fn, network_key)

    def evaluate(self, state: TrainState, progress: Progress) -> dict[str, Any]:
        logits = self.predict(state, self.validation).logits
        scores = classification_metrics(logits, self.validation.labels, self.data.taxonomy)
        return {f"val_{name}": score for name, score in scores.items()}

    def finish(self, state: TrainState, progress: Progress) -> tuple[Classifier, dict, dict]:
        taxonomy, test, calibration = self.data.taxonomy, self.data.test, None
        if len(self.calibration):
            probabilities = scipy.special.softmax(self.predict(state, self.calibration).logits, -1)
            calibration = Calibration(Outcomes.of(probabilities, self.calibration.labels, taxonomy))
        variables = jax.device_get(state.variables)
        trained_on = self._inherited.joined(TrainedOn.of(self.train))
        model = Classifier(self.spec, taxonomy, self.pixels, variables, calibration, trained_on)
        splits = {"train": self.train, "validation": self.validation}
        splits |= {"calibration": self.calibration, "test": test}
        logits, features = self.predict(state, test)
        outcomes = Outcomes.of(scipy.special.softmax(logits, -1), test.labels, taxonomy)
        cascade = Cascade(calibration, outcomes, model.costs)
        control = stateless_top1(
            self.network, variables, self.pixels, logits, self.train, test, self.settings.batch_size
        )
        results = {
            **classification_metrics(logits, test.labels, taxonomy),
            **self.evaluate(state, progress),
            "stateless_top1": control,
            "macs": model.macs,
            "trade_off": cascade.trade_off(),
            "early_exit": list(cascade.early_exits()),
            "parameters": cost.count_parameters(variables),
            **self.network.depths,
            "data": self.data.name,
            "groups": len(taxonomy.group_names),
            "class_names": taxonomy.class_names,
            "images": {name: len(images) for name, images in splits.items()},
            "skipped": self.data.skipped,
        }
        return model, results, probes.samples(features, logits, test, taxonomy)

    def load_model(self, folder: Path) -> Classifier:
        return load_as(Classifier, folder, self.module)


def train_classifier(
    settings: ClassifierSettings | PretrainedSettings,
    data: ImageData,
    workdir: str | Path,
    *,
    network: nn.Module | None = None,
    data_dir: str | Path | None = None,
) -> dict[str, Any]:
    """Trains or resumes, scores the test split once, fills `workdir` and returns the results.

    With `PretrainedSettings`, the backbone's features are cached in `data_dir`, as a loader's
    images are.

    `network` takes the place of `settings.architecture`. It is a Flax module with an attribute
    `iterations`, whose call takes one step:

        carry, logits = network(carry, images, iteration, train)

    `carry` is None at first, and then what the last step returned: any pytree, batch axis first.
    `images` is float32 [N, H, W, 3], centred and scaled. `iteration` is a Python int from 0, and
    `logits` is [N, classes].
    """
    if isinstance(settings, PretrainedSettings):
        require(network is None, "network cannot go with a pretrained backbone. Give one.")
        return loop.train(PretrainedClassification(settings, data, data_dir), workdir)
    if (format_1 := is_format_1(workdir)) and data._as_format_1:
        data = data._as_format_1(data)
    return loop.train(Classification(settings, data, network, format_1), workdir)
