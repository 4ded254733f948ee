"""Training an Hourglass to find joints."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fbjax.data.pixels import PixelFormat
from fbjax.errors import DataError, require
from fbjax.networks.architecture import Architecture
from fbjax.networks.protocol import Variables
from fbjax.networks.registry import POSE, families
from fbjax.pose import heat_maps, report
from fbjax.pose.augment import PoseAugmentation, augment_poses
from fbjax.pose.estimator import PoseEstimator, build_hourglass
from fbjax.pose.joints import JOINTS, MIRRORED
from fbjax.pose.people import PoseData, to_window
from fbjax.pose.results import FittedPose, score_positions
from fbjax.settings import setting
from fbjax.storage.models import load_as
from fbjax.training.checkpoints import Progress
from fbjax.training.supervised import Metrics, Supervised, SupervisedSettings, TrainState
from fbjax.training.workflow import run_task

CLASSIFIER_ONLY = ("head_width", "exits", "aux_heads")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PoseSettings(SupervisedSettings):
    """How to train a pose estimator."""

    TASK, ROLE = "pose", POSE

    augmentation: PoseAugmentation = PoseAugmentation()
    sigma: float = setting(1.0, "The deviation of a joint's Gaussian, in cells.", at_least=0.1)

    def __post_init__(self) -> None:
        super().__post_init__()
        network = self.architecture.network
        require(network in families(POSE), f"A {network} network has no version for pose.")
        for name in CLASSIFIER_ONLY:
            unset = getattr(self.architecture, name) == getattr(Architecture(), name)
            require(unset, f"An Hourglass has no {name}.")


class Pose(Supervised):
    """The task."""

    headline = ("loss", "val_pckh")
    settings: PoseSettings

    def __init__(self, settings: PoseSettings, data: PoseData):
        cells = data.image_size / math.prod(settings.architecture.stem_strides)
        require(cells >= 4 and cells % 1 == 0, "stem_strides must divide image_size, to 4 or more.")
        self.settings, self.data, self.fingerprint = settings, data, data.fingerprint
        settings.warn_if_ignored(settings.architecture.network)
        held = data.people.select(data.train.labels).held_out(settings.validation_share)
        if held.all():
            raise DataError(f"{data.name} has too few images to hold any out for validation.")
        train, self.validation = (data.train.select(np.flatnonzero(x)) for x in (~held, held))
        self.facts = {"number of people": len(data.train) + len(data.test)}
        self.facts["image size"] = data.image_size
        self.summary = (
            f"People in {data.name}: {len(train):,} training, {len(self.validation):,} "
            f"validation, {len(data.test):,} test."
        )
        self.read_parent(PoseEstimator, settings.architecture)
        like = (self.parent and self.parent.pixels) or PixelFormat.measure(train)
        pixels = dataclasses.replace(like, size=data.image_size)
        super().__init__(build_hourglass(settings.architecture), len(JOINTS), train, pixels)

    def targets(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        people = self.data.people.select(self.train.labels[positions])
        return to_window(people.joints, people.windows).astype(np.float32), people.annotated

    def train_step(
        self, stage: range, state: TrainState, batch: Any, key: jax.Array
    ) -> tuple[TrainState, Metrics]:
        (crops, joints), settings, pixels = batch, self.settings, self.pixels
        images, positions, annotated = augment_poses(
            key, pixels.normalize(crops), joints[0], joints[1], pixels.size, settings.augmentation
        )

        def loss_fn(logits: jax.Array) -> tuple[jax.Array, Metrics]:
            return heat_maps.heat_map_loss(logits, positions, annotated, settings.sigma), {}

        network_key = jax.random.fold_in(key, len(images))  # Past those that augmentation used.
        return self.gradient_step(stage, state, images, loss_fn, network_key)

    def eval_step(self, variables: Variables, images: jax.Array) -> jax.Array:
        return heat_maps.decode(super().eval_step(variables, self.data.windows(images)).logits)

    def flip_test(self, variables: Variables, images: jax.Array) -> jax.Array:
        """A control with no state: the first heat maps, averaged with the mirror image's."""
        x = self.pixels.normalize(self.data.windows(images))
        both = jnp.concatenate([x, x[:, :, ::-1]])
        logits: Any = self.network.apply(variables, None, both, 0, False)[1]
        plain, mirrored = jnp.split(logits, 2)
        return heat_maps.decode(plain + mirrored[:, :, ::-1, MIRRORED])[None]

    def evaluate(self, state: TrainState, progress: Progress) -> dict[str, Any]:
        scores = score_positions(self.predict(state, self.validation), self.data, self.validation)
        return {"val_pckh": [score["mean"] for score in scores]}

    def finish(self, state: TrainState, progress: Progress) -> FittedPose:
        model = PoseEstimator(
            self.settings.architecture, self.pixels, jax.device_get(state.variables)
        )
        predict = functools.partial(self.predict, state)
        flip_test = functools.partial(predict, step=self.flip_test)
        return FittedPose(model, self.data, self.train, self.validation, predict, flip_test)

    def load_model(self, folder: Path) -> PoseEstimator:
        return load_as(PoseEstimator, folder)


def train_pose(settings: PoseSettings, data: PoseData, workdir: str | Path) -> dict[str, Any]:
    """Trains or resumes, scores the test split once, fills `workdir` and returns the results."""
    return run_task(Pose(settings, data), workdir, report)
