"""Training an image classifier."""

import dataclasses
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from fbjax.classification import provenance
from fbjax.classification.classifier import Classifier
from fbjax.classification.datasets.image_data import ImageData, sampled_fingerprint
from fbjax.classification.datasets.splits import training_parts
from fbjax.classification.evaluate.predictions import Predictions
from fbjax.classification.evaluate.results import FittedClassifier, Tested
from fbjax.classification.losses import feedback_loss, iteration_weights
from fbjax.classification.provenance import TrainedOn
from fbjax.classification.report import section
from fbjax.classification.train.pretrained.settings import PretrainedSettings
from fbjax.classification.train.pretrained.trainer import PretrainedClassification
from fbjax.classification.train.settings import ClassifierSettings
from fbjax.data.augment import augment, cutmix
from fbjax.data.batches import easy_first_positions
from fbjax.data.holding_out import class_members
from fbjax.data.image_set import ImageSet
from fbjax.data.padding import in_batches
from fbjax.data.pixels import PixelFormat
from fbjax.early_exit.promises import Calibration
from fbjax.errors import DataError, require
from fbjax.networks import custom
from fbjax.networks.architecture import Architecture, build_network
from fbjax.networks.config import ConfiguredNetwork
from fbjax.networks.protocol import StepNetwork
from fbjax.storage.migrations import splits_alike
from fbjax.storage.models import load_as, read_model
from fbjax.training.checkpoints import Progress
from fbjax.training.supervised import CHEAP_STAGES, Metrics, Supervised, TrainState
from fbjax.training.workflow import run_task


class Classification(Supervised):
    """The task. `module` is a user's own network, if they gave one."""

    headline = ("loss", "val_top1")
    settings: ClassifierSettings

    def __init__(
        self, settings: ClassifierSettings, data: ImageData, module: nn.Module | None = None
    ):
        self.class_names = data.taxonomy.class_names
        classes = len(self.class_names)
        network: StepNetwork = build_network(settings.architecture, classes)
        network = network if module is None else custom.from_module(module, classes)
        if isinstance(network, ConfiguredNetwork):
            require(
                settings.architecture in (network.config, Architecture()),
                "network and settings.architecture describe different networks. Give one.",
            )
            settings, module = dataclasses.replace(settings, architecture=network.config), None  # type: ignore[arg-type]
        self.settings, self.data, self.module = settings, data, module
        settings.objective.check(network.iterations, data.taxonomy)
        require(network.auxiliary_heads or not settings.aux_only, "aux_only needs aux_heads.")
        settings.warn_if_ignored(network.description["kind"])

        self.fingerprint, self.facts = data.fingerprint or sampled_fingerprint(data), data.facts()
        self.read_parent(Classifier, None if module else settings.architecture)
        self._parts = self._split()
        train, validation, calibration = map(data.train.select, self._parts)
        self.calibration = calibration.select(calibration.one_of_each_series())
        self.validation = data.validation or validation
        if not len(self.validation):
            raise DataError(f"{data.name} has too few images to hold any out for validation.")
        self.summary = data.describe(len(train), len(self.validation), len(self.calibration))
        like = (self.parent and self.parent.pixels) or PixelFormat.measure(train)
        super().__init__(network, classes, train, data.pixel_format(like.mean, like.deviation))

        if isinstance(network, custom.CustomNetwork):
            described = custom.describe(network, self.pixels.side)
            self.settings_overrides = {"architecture": described} | dict.fromkeys(CHEAP_STAGES, 0.0)
        if settings.aux_only and self.parent:
            same_classes = self.parent.class_names in (None, self.class_names)
            require(same_classes, "aux_only needs the model's classes.")
            self.trained_layers = network.auxiliary_heads
        self._by_ease = self._order_by_ease() if settings.order_by else None

    def _split(self) -> list[np.ndarray]:
        """The positions of the images to train on, to validate and to calibrate."""
        settings, data, images = self.settings, self.data, self.data.train
        share, seen, self._inherited = settings.calibration_share, None, TrainedOn()
        if parent := self.parent:
            known = TrainedOn.unpack(parent.model) if parent.model else TrainedOn()
            old = parent.pixels
            same_framing = old is not None and old == data.pixel_format(old.mean, old.deviation)
            related = not set(parent.class_names or ()).isdisjoint(self.class_names)
            seen = provenance.seen_by_parent(known, images, same_framing, related)
            self._inherited = known._replace(partial=seen is None)
            share = provenance.calibration_share(share, images, seen, parent.name)
        validation_share = settings.validation_share if data.validation is None else 0
        return training_parts(images, validation_share, share, seen)

    def splits_as_format(self, version: int) -> bool:
        shares = self.settings.validation_share, self.settings.calibration_share
        alike = splits_alike(version, class_members(self.data.train), shares, self._parts[1:])
        return alike and self.data.copies_as_format(version)

    def _order_by_ease(self) -> np.ndarray:
        bundle, folder = read_model(self.settings.order_by, Classifier)
        own = bundle.description["network"]["kind"] == custom.KIND
        teacher = Classifier._restore(bundle, folder, self.module if own else None)
        same_classes = teacher.class_names == self.class_names
        require(same_classes, f"{self.settings.order_by} was trained on other classes.")
        self.depend_on("order_by", teacher.weights_checksum)
        train, every = self.train, np.arange(len(self.train))
        images = (image for part in in_batches(every, 256) for image in train.read(part))
        return np.argsort(-teacher.probabilities(images)[-1, every, train.labels], kind="stable")

    def positions(self, step: int) -> np.ndarray:
        if self._by_ease is None:
            return super().positions(step)
        size, seed = self.settings.batch_size, self.settings.seed
        return easy_first_positions(step, self.steps, self._by_ease, size, seed)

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

    def _predictions(self, state: TrainState, images: ImageSet) -> Predictions:
        logits = self.predict(state, images).logits
        return Predictions.of_logits(logits, images.labels, self.data.taxonomy)

    def evaluate(self, state: TrainState, progress: Progress) -> dict[str, Any]:
        return self._predictions(state, self.validation).metrics("val_")

    def finish(self, state: TrainState, progress: Progress) -> FittedClassifier:
        held, data, variables = self.calibration, self.data, jax.device_get(state.variables)
        known = Calibration(self._predictions(state, held).outcomes) if len(held) else None
        trained_on = self._inherited.joined(TrainedOn.of(self.train))
        model = Classifier(self.network, data.taxonomy, self.pixels, variables, known, trained_on)
        validation, size = self._predictions(state, self.validation), self.settings.batch_size

        def predict() -> Tested:
            logits, features = self.predict(state, data.test)
            return Tested(logits, features=features)

        return FittedClassifier(model, data, self.train, data.test, validation, predict, size)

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
        return run_task(PretrainedClassification(settings, data, data_dir), workdir, section)
    return run_task(Classification(settings, data, network), workdir, section)
