"""Training an image classifier from scratch, or from another one."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from fbjax.classification import provenance, stability
from fbjax.classification.datasets.image_data import ImageData, sampled_fingerprint
from fbjax.classification.datasets.splits import training_parts
from fbjax.classification.losses import drift_loss, feedback_loss, iteration_weights
from fbjax.classification.model import TrainedClassifier
from fbjax.classification.provenance import TrainedOn
from fbjax.classification.results import FittedClassifier, Tested
from fbjax.classification.settings import ClassifierSettings
from fbjax.data.augment import augment, cutmix
from fbjax.data.batches import batch_positions, easy_first_positions
from fbjax.data.image_set import ImageSet
from fbjax.data.padding import in_batches
from fbjax.data.pixels import PixelFormat
from fbjax.inference.early_exit.promises import Calibration
from fbjax.inference.predictions import Predictions
from fbjax.networks import custom, image_network, own_network, protocol
from fbjax.networks.architecture import Architecture, build_network
from fbjax.networks.config import ConfiguredNetwork
from fbjax.networks.image_network import ImageNetwork, Prediction
from fbjax.networks.protocol import Variables
from fbjax.storage.migrations import FORMER_WEIGHTS
from fbjax.storage.models import load_as
from fbjax.system.errors import DataError, require
from fbjax.training import images as image_tasks
from fbjax.training import sharding
from fbjax.training.batch_statistics import count_batches
from fbjax.training.fine_tuning import Parent
from fbjax.training.optimizers import build_optimizer
from fbjax.training.probes import probe_loss, probe_optimizer
from fbjax.training.supervised import Supervised, on_all_devices
from fbjax.training.task import DataRecord
from fbjax.training.update import Horizon, Loss, Metrics, StackedLoss, summed, trained_part


class Splits(NamedTuple):
    """A run's images, and those that its parent's ancestors trained on."""

    train: ImageSet
    validation: ImageSet
    calibration: ImageSet
    inherited: TrainedOn


def split_images(settings: ClassifierSettings, data: ImageData, parent: Parent | None) -> Splits:
    """No image that the parent trained on may calibrate."""
    share, seen, inherited = settings.calibration_share, None, TrainedOn()
    if parent:
        known = TrainedOn.unpack(parent.model) if parent.model else TrainedOn()
        old = parent.pixels
        same_framing = old is not None and old == data.pixel_format(old.mean, old.deviation)
        related = not set(parent.class_names or ()).isdisjoint(data.taxonomy.class_names)
        seen = provenance.seen_by_parent(known, data.train, same_framing, related)
        inherited = known._replace(partial=seen is None)
        share = provenance.calibration_share(share, data.train, seen, parent.name)
    validation_share = settings.validation_share if data.validation is None else 0
    parts = training_parts(data.train, validation_share, share, seen)
    train, validation, calibration = map(data.train.select, parts)
    if not (data.validation or validation):
        raise DataError(f"{data.name} has too few images to hold any out for validation.")
    calibration = calibration.select(calibration.one_of_each_series())
    return Splits(train, data.validation or validation, calibration, inherited)


def _choose_network(
    settings: ClassifierSettings, classes: int, module: nn.Module | None
) -> tuple[ClassifierSettings, ImageNetwork]:
    """A user's `FeedbackNetwork` may stand for the architecture in the settings."""
    if module is None:
        return settings, build_network(settings.architecture, classes)
    network = custom.from_module(module, classes)
    if isinstance(network, ConfiguredNetwork):
        require(
            settings.architecture in (network.config, Architecture()),
            "network and settings.architecture describe different networks. Give one.",
        )
        settings = dataclasses.replace(settings, architecture=network.config)  # type: ignore[arg-type]
    return settings, network


def _stacked_loss(settings: ClassifierSettings, data: ImageData, own: Loss | None) -> StackedLoss:
    """Eq. 4 and 6, or the sum of a user's own loss."""

    def loss(found: Prediction, targets: jax.Array, iterations: Any) -> tuple[jax.Array, Metrics]:
        objective = settings.objective
        if own:
            total, metrics = summed(own)(found.logits, targets, iterations)
        else:
            total = feedback_loss(found.logits, targets, data.taxonomy, objective)
            # A mean over the iterations, so that the curve does not jump between stages.
            metrics = {"loss": total / iteration_weights(len(iterations), objective).sum()}
        labels = targets if targets.ndim == 1 else targets.argmax(-1)
        return total, metrics | {"train_top1": (found.logits[-1].argmax(-1) == labels).mean()}

    return loss


def _horizon(settings: ClassifierSettings, network: ImageNetwork) -> Horizon | None:
    if not (settings.horizon and stability.goes_on(network)):
        return None
    return Horizon(settings.horizon, lambda later, last: drift_loss(later.logits, last.logits))


def _augmented(
    pixels: PixelFormat, classes: int, settings: ClassifierSettings, key: jax.Array, *batch: Any
) -> tuple[jax.Array, jax.Array]:
    images, labels = batch
    images = augment(key, pixels.normalize(images), settings.augmentation)
    if not settings.augmentation.cutmix:
        return images, labels
    key = jax.random.fold_in(key, len(images))  # `augment` has used the keys below that.
    return cutmix(key, images, jax.nn.one_hot(labels, classes), settings.augmentation.cutmix)


def _order(
    settings: ClassifierSettings, train: ImageSet, steps: int, teacher: TrainedClassifier | None
) -> Callable[[int], np.ndarray]:
    """From a step to the positions of its images: shuffled, or the teacher's easiest first."""
    size, seed = settings.batch_size, settings.seed
    if not teacher:
        return lambda step: batch_positions(step, len(train), size, seed)
    every = np.arange(len(train))
    images = (image for part in in_batches(every, 256) for image in train.read(part))
    by_ease = np.argsort(-teacher.probabilities(images)[-1, every, train.labels], kind="stable")
    return lambda step: easy_first_positions(step, steps, by_ease, size, seed)


def classification_task(
    settings: ClassifierSettings,
    data: ImageData,
    module: nn.Module | None = None,
    loss: Loss | None = None,
    optimizer: optax.GradientTransformation | None = None,
    teacher: TrainedClassifier | None = None,
) -> Supervised:
    """The arguments are those of `train_classifier`, and the model that `order_by` names."""
    names, size = data.taxonomy.class_names, settings.batch_size
    settings, network = _choose_network(settings, len(names), module)
    module = module if isinstance(network, custom.CustomNetwork) else None
    settings.check(network, data.taxonomy, own_loss=bool(loss), own_optimizer=bool(optimizer))
    parent = image_tasks.read_parent(settings, TrainedClassifier, own_network=bool(module))
    if settings.aux_only and parent:
        require(parent.class_names in (None, names), "aux_only needs the model's classes.")
    splits = train, validation, calibration, _ = split_images(settings, data, parent)
    like = (parent and parent.pixels) or PixelFormat.measure(train)
    pixels = data.pixel_format(like.mean, like.deviation)
    steps = image_tasks.count_steps(settings, len(train))
    trained_layers = network.auxiliary_heads if settings.aux_only else ()

    wanted = settings.calibration_share * np.bincount(data.train.labels)
    record = DataRecord(
        fingerprint=data.fingerprint or sampled_fingerprint(data),
        facts=data.facts(),
        summary=data.describe(len(train), len(validation), len(calibration)),
        fine_tunes=True,
        rounds_splits=not np.allclose(wanted, np.bincount(calibration.labels, None, len(wanted))),
    )
    if parent:
        record = record.depending_on("init_from", parent.checksum, FORMER_WEIGHTS.get(parent.name))
    if teacher:
        require(teacher.class_names == names, f"{settings.order_by} was trained on other classes.")
        record = record.depending_on("order_by", teacher.weights_checksum)
    if module or loss or optimizer:
        shapes, probes = image_network.variable_shapes(network, pixels.side), {}
        if module:
            images = jax.ShapeDtypeStruct((2, pixels.side, pixels.side, 3), jnp.float32)
            described = own_network.describe(module, network, shapes, images)
            unused = dict.fromkeys((*image_tasks.CHEAP_STAGES, "small_image_share", "horizon"), 0)
            record = record._replace(settings={"architecture": described, **unused})
        if loss:
            logits = jax.ShapeDtypeStruct((size, len(names)), jnp.float32)
            labels = np.arange(size, dtype=np.int32) % len(names)
            probes["loss"] = probe_loss(loss, logits, labels, network.iterations)
        if optimizer:
            params = trained_part(shapes["params"], trained_layers)
            probes["optimizer"] = probe_optimizer(optimizer, params, steps)
        record = record._replace(probes=probes)

    order = _order(settings, train, steps, teacher)
    predict = on_all_devices(lambda v, x: protocol.predict(network, v, pixels.normalize(x)), size)

    def batch(step: int) -> tuple[np.ndarray, np.ndarray]:
        positions = sharding.local_shard(order(step))
        return train.read(positions), train.labels[positions]

    def predictions(variables: Variables, images: ImageSet) -> Predictions:
        logits = predict(variables, images.read, len(images)).logits
        return Predictions.of_logits(logits, images.labels, data.taxonomy)

    def top1_further(variables: Variables, iterations: int) -> np.ndarray:
        def answers(variables: Variables, images: jax.Array) -> jax.Array:
            found = protocol.predict(network, variables, pixels.normalize(images), iterations)
            return found.logits.argmax(-1)

        answer, held_out = on_all_devices(answers, size), filter(len, (validation, calibration))
        right = [answer(variables, x.read, len(x)) == x.labels for x in held_out]
        return np.concatenate(right, axis=1).mean(1)

    def fitted(variables: Variables) -> FittedClassifier:
        known = Calibration(predictions(variables, calibration).outcomes) if calibration else None
        trained_on = splits.inherited.joined(TrainedOn.of(train))
        saved = jax.device_get(variables)
        model = TrainedClassifier(network, data.taxonomy, pixels, saved, known, trained_on)
        logits, features = predict(variables, data.test.read, len(data.test))
        tested, validated = Tested(logits, features=features), predictions(variables, validation)
        result = FittedClassifier(model, data, train, data.test, validated, tested, size)
        if not stability.goes_on(network):
            return result
        tried = max(stability.TIMES_TRAINED * network.iterations, settings.horizon)
        top1 = top1_further(variables, tried)
        model.stable_iterations = stability.stable_iterations(top1, network.iterations)
        return result._replace(further_top1=top1.tolist())

    def open_model(folder: Path) -> TrainedClassifier:
        return load_as(TrainedClassifier, folder, module)

    return Supervised(
        settings=settings,
        steps=steps,
        record=record,
        headline=("loss", "val_top1"),
        network=network,
        initial_variables=image_tasks.initializer(network, pixels.side, parent, names),
        batch=batch,
        augment=functools.partial(_augmented, pixels, len(names)),
        loss=_stacked_loss(settings, data, loss),
        optimizer=optimizer or build_optimizer(settings.optimization, steps, len(names)),
        cheap_stage=image_tasks.cheap_stages(settings, network, steps),
        scale=lambda step: 1.0 if module else settings.image_scale(steps, step),
        horizon=_horizon(settings, network),
        trained_layers=trained_layers,
        norm_batches=count_batches(len(train), size),
        validate=lambda variables: predictions(variables, validation).metrics("val_"),
        fitted=fitted,
        open_model=open_model,
    )
