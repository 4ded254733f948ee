"""Training an Hourglass to find joints."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fbjax.data.image_set import ImageSet
from fbjax.data.pixels import PixelFormat
from fbjax.errors import DataError, require
from fbjax.networks import cost, protocol
from fbjax.networks.architecture import Architecture
from fbjax.networks.families import HOURGLASSES
from fbjax.networks.protocol import Variables
from fbjax.pose import heat_maps, report
from fbjax.pose.augment import PoseAugmentation, augment_poses
from fbjax.pose.estimator import PoseEstimator, build_hourglass
from fbjax.pose.joints import JOINTS, MIRRORED, pckh
from fbjax.pose.people import PoseData, to_image, to_window
from fbjax.saved_models import load_as
from fbjax.settings import setting
from fbjax.training import loop
from fbjax.training.checkpoints import Progress
from fbjax.training.run_folder import is_format_1
from fbjax.training.supervised import Metrics, Supervised, SupervisedSettings, TrainState

CLASSIFIER_ONLY = ("head_width", "exits", "aux_heads")
_SHOWN = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class PoseSettings(SupervisedSettings):
    """How to train a pose estimator."""

    FAMILIES = HOURGLASSES

    augmentation: PoseAugmentation = PoseAugmentation()
    sigma: float = setting(1.0, "The deviation of a joint's Gaussian, in cells.", at_least=0.1)

    def __post_init__(self) -> None:
        super().__post_init__()
        network = self.architecture.network
        require(network in HOURGLASSES, f"A {network} network has no version for pose.")
        for name in CLASSIFIER_ONLY:
            unset = getattr(self.architecture, name) == getattr(Architecture(), name)
            require(unset, f"An Hourglass has no {name}.")


class Pose(Supervised):
    """The task."""

    name = "pose"
    report = report
    headline = ("loss", "val_pckh")
    settings: PoseSettings

    def __init__(self, settings: PoseSettings, data: PoseData, format_1: bool = False):
        self.format_1 = format_1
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
        pixels = dataclasses.replace(PixelFormat.measure(train), size=data.image_size)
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

    def _windows(self, crops: Any) -> Any:
        start, size = (crops.shape[1] - self.pixels.size) // 2, self.pixels.size
        return crops[:, start : start + size, start : start + size]

    def eval_step(self, variables: Variables, images: jax.Array) -> jax.Array:
        return heat_maps.decode(super().eval_step(variables, self._windows(images)).logits)

    def flip_test(self, variables: Variables, images: jax.Array) -> jax.Array:
        """A control with no state: the first heat maps, averaged with the mirror image's."""
        x = self.pixels.normalize(self._windows(images))
        both = jnp.concatenate([x, x[:, :, ::-1]])
        _, logits = protocol.predict_step(self.network, variables, None, both, 0)
        plain, mirrored = jnp.split(logits, 2)
        return heat_maps.decode(plain + mirrored[:, :, ::-1, MIRRORED])[None]

    def _score(self, positions: np.ndarray, crops: ImageSet) -> dict[str, float]:
        people = self.data.people.select(crops.labels)
        found = to_image(positions, people.windows)
        return pckh(found, people.joints, people.annotated, people.head_boxes)

    def evaluate(self, state: TrainState, progress: Progress) -> dict[str, Any]:
        positions = self.predict(state, self.validation)
        return {"val_pckh": [self._score(each, self.validation)["mean"] for each in positions]}

    def finish(self, state: TrainState, progress: Progress) -> tuple[PoseEstimator, dict, dict]:
        variables, test = jax.device_get(state.variables), self.data.test
        model = PoseEstimator(self.settings.architecture, self.pixels, variables)
        positions = self.predict(state, test)
        scores = [self._score(each, test) for each in positions]
        (flip_test,) = self.predict(state, test, self.flip_test)
        trained, annotated = self.targets(np.arange(len(self.train)))
        mean_pose = (trained * annotated[..., None]).sum(0) / annotated.sum(0).clip(1)[:, None]
        results = {
            "pckh": [score["mean"] for score in scores],
            "pckh_by_part": {
                part: [score[part] for score in scores]
                for part in scores[0]
                if not math.isnan(scores[0][part])
            },
            "flip_test_pckh": self._score(flip_test, test)["mean"],
            "mean_pose_pckh": self._score(mean_pose, test)["mean"],
            **self.evaluate(state, progress),
            "macs": model.macs,
            "parameters": cost.count_parameters(variables),
            "data": self.data.name,
            "images": {
                "train": len(self.train),
                "validation": len(self.validation),
                "test": len(test),
            },
            "skipped": self.data.skipped,
        }
        shown = np.random.RandomState(0).permutation(len(test))[:_SHOWN]
        people = self.data.people.select(test.labels[shown])
        truth = np.where(
            people.annotated[..., None], to_window(people.joints, people.windows), np.nan
        )
        skeletons = np.concatenate([positions[:, shown], truth[None]])
        return model, results, {"windows": self._windows(test.read(shown)), "skeletons": skeletons}

    def load_model(self, folder: Path) -> PoseEstimator:
        return load_as(PoseEstimator, folder)


def train_pose(settings: PoseSettings, data: PoseData, workdir: str | Path) -> dict[str, Any]:
    """Trains or resumes, scores the test split once, fills `workdir` and returns the results."""
    return loop.train(Pose(settings, data, is_format_1(workdir)), workdir)
