"""Training an image classifier."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.special

from fbjax import storage
from fbjax.data.augment import Augmentation, augment, cutmix
from fbjax.data.batches import easy_first_positions
from fbjax.data.image_set import ImageData, hold_out, sampled_fingerprint
from fbjax.data.pixels import PixelFormat
from fbjax.errors import DataError, require
from fbjax.feedback import cost
from fbjax.feedback.baselines import AUX_HEAD, build_network
from fbjax.feedback.ends import Prediction
from fbjax.feedback.losses import Objective, feedback_loss, iteration_weights
from fbjax.feedback.metrics import classification_metrics
from fbjax.inference.calibration import Outcomes
from fbjax.inference.classifier import Classifier
from fbjax.inference.loading import load_as
from fbjax.settings import setting
from fbjax.training import loop, probes
from fbjax.training.checkpoints import Progress
from fbjax.training.supervised import Supervised, SupervisedSettings, TrainState

# The settings of an architecture that may differ from those of the model it starts from.
_FREE_TO_CHANGE = (
    *("iterations", "views", "zooms"),
    *("exits", "aux_heads", "precision", "remat"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierSettings(SupervisedSettings):
    """How to train a classifier. The defaults are the Feedback Networks authors' recipe."""

    objective: Objective = Objective()
    augmentation: Augmentation = Augmentation()
    calibration_share: float = setting(
        0.05, "Share held out for calibration alone.", at_least=0, at_most=0.45
    )
    init_from: str = setting("", "A shipped model's name or a run's folder, to fine-tune.")
    aux_only: bool = setting(False, "Freeze the `init_from` model, and train only auxiliary heads.")
    order_by: str = setting("", "A model whose confidence orders the images from easy to hard.")

    def __post_init__(self) -> None:
        super().__post_init__()
        curriculum, answers = self.objective.curriculum, self.architecture.answers
        require(
            curriculum <= answers,
            f"curriculum={curriculum} ends after the network's {answers} iterations.",
        )
        require(
            not (self.starts_with_one_iteration and (curriculum or self.objective.last_only)),
            "last_only and the curriculum need every iteration. Set one_iteration_share to 0.",
        )
        require(
            not self.aux_only or (self.init_from and self.architecture.aux_heads),
            "aux_only needs init_from and aux_heads.",
        )


class Classification(Supervised):
    """A `loop.Task`."""

    name = "classification"
    settings: ClassifierSettings

    def __init__(self, settings: ClassifierSettings, data: ImageData):
        require(
            data.taxonomy.group_names or not settings.objective.curriculum,
            "The curriculum needs groups of classes, and this data has none. Set curriculum to 0.",
        )
        self.data, self.fingerprint = data, data.fingerprint or sampled_fingerprint(data)
        shares = (settings.validation_share, settings.calibration_share)
        train, self.validation, self.calibration = hold_out(data.train, *shares)
        if not len(self.validation):
            raise DataError(f"{data.name} has too few images to hold any out for validation.")
        pixels = PixelFormat.measure(train)
        self.parent = load_as(Classifier, settings.init_from) if settings.init_from else None
        if self.parent:
            pixels = dataclasses.replace(self.parent.pixels, size=pixels.size)
        network = build_network(settings.architecture, len(data.taxonomy.class_names))
        super().__init__(
            settings, network, train, dataclasses.replace(pixels, stretch=data.stretched)
        )
        if self.parent:
            self._check_parent(self.parent)
            self.fingerprint += "+" + storage.checksum(self.parent.variables)
        self._by_ease = self._order_by_ease() if settings.order_by else None

    def _check_parent(self, parent: Classifier) -> None:
        mine, theirs = vars(self.settings.architecture), vars(parent.architecture)
        differing = [k for k in mine if mine[k] != theirs[k] and k not in _FREE_TO_CHANGE]
        require(
            not differing,
            f"To fine-tune {self.settings.init_from}, keep its architecture: "
            + " ".join(f"--{k}={','.join(map(str, np.ravel(theirs[k])))}" for k in differing),
        )
        same_classes = parent.class_names == self.data.taxonomy.class_names
        require(same_classes or not self.settings.aux_only, "aux_only needs the model's classes.")

    def _order_by_ease(self) -> np.ndarray:
        judge, train = load_as(Classifier, self.settings.order_by), self.train
        same_classes = judge.class_names == self.data.taxonomy.class_names
        require(same_classes, f"{self.settings.order_by} was trained on other classes.")
        self.fingerprint += "+" + storage.checksum(judge.variables)
        every = np.arange(len(train))
        images = (
            image
            for part in np.array_split(every, len(train) // 256 + 1)
            for image in train.read(part)
        )
        return np.argsort(-judge.probabilities(images)[-1, every, train.labels], kind="stable")

    def positions(self, step: int) -> np.ndarray:
        if self._by_ease is None:
            return super().positions(step)
        size, seed = self.settings.batch_size, self.settings.seed
        return easy_first_positions(step, self.steps, self._by_ease, size, seed)

    def initial_variables(self, key: jax.Array) -> Any:
        fresh = super().initial_variables(key)
        if not self.parent:
            return fresh
        inherited = storage.name_leaves(self.parent.variables)
        if self.parent.class_names != self.data.taxonomy.class_names:
            inherited = {name: x for name, x in inherited.items() if ".dense." not in name}
        arrays = storage.name_leaves(fresh)
        for name in arrays.keys() & inherited.keys():
            if name.startswith("batch_stats."):  # A row for each iteration. The last one repeats.
                inherited[name] = np.take(inherited[name], range(len(arrays[name])), 0, mode="clip")
        return storage.fill_tree(fresh, arrays | inherited, Path(self.settings.init_from))

    def loss_weight(self, stage: range) -> float:
        return float(iteration_weights(len(stage), self.settings.objective).sum())

    def update(
        self, stage: range, state: TrainState, batch: Any, key: jax.Array
    ) -> tuple[TrainState, dict[str, jax.Array]]:
        (images, labels), settings = batch, self.settings
        images = augment(key, self.pixels.normalize(images), settings.augmentation)
        targets = jax.nn.one_hot(labels, len(self.data.taxonomy.class_names))
        if largest := settings.augmentation.cutmix:
            # `augment` has used the keys that the batch's positions fold in.
            images, targets = cutmix(jax.random.fold_in(key, len(images)), images, targets, largest)

        def judge(prediction: Prediction) -> dict[str, jax.Array]:
            return {
                "loss": feedback_loss(
                    prediction.logits, targets, self.data.taxonomy, settings.objective
                ),
                "train_top1": (prediction.logits[-1].argmax(-1) == labels).mean(),
            }

        new, metrics = self.descend(state, images, stage, judge, train=not settings.aux_only)
        if settings.aux_only:
            heads = {name: x for name, x in new.params.items() if name.startswith(AUX_HEAD)}
            new = new._replace(params=state.params | heads)
        return new, metrics

    def review(self, state: TrainState, progress: Progress) -> dict[str, Any]:
        logits = self.predict(state, self.validation).logits
        scores = classification_metrics(logits, self.validation.labels, self.data.taxonomy)
        return {f"val_{name}": score for name, score in scores.items()}

    def finish(self, state: TrainState, progress: Progress) -> tuple[Classifier, dict, dict]:
        shape, taxonomy, test = self.settings.architecture, self.data.taxonomy, self.data.test
        outcomes = None
        if len(self.calibration):
            probabilities = scipy.special.softmax(self.predict(state, self.calibration).logits, -1)
            outcomes = Outcomes.of(probabilities, self.calibration.labels, taxonomy)
        variables = jax.device_get(state.variables)
        model = Classifier(shape, taxonomy, self.pixels, variables, outcomes)
        splits = {"train": self.train, "validation": self.validation}
        splits |= {"calibration": self.calibration, "test": test}
        logits, features = self.predict(state, test)
        results = {
            **classification_metrics(logits, test.labels, taxonomy),
            **self.review(state, progress),
            "macs": model.macs,
            "parameters": cost.count_parameters(variables),
            "virtual_depth": shape.virtual_depths,
            "graph_depth": cost.graph_depths(shape),
            "data": self.data.name,
            "groups": len(taxonomy.group_names),
            "class_names": taxonomy.class_names,
            "images": {name: len(images) for name, images in splits.items()},
            "skipped": self.data.skipped,
        }
        samples = probes.neighbours(features, test, taxonomy) | probes.timed_tsne(
            features, test.labels
        )
        return model, results, samples


def train_classifier(
    settings: ClassifierSettings, data: ImageData, workdir: str | Path
) -> dict[str, Any]:
    """Trains or resumes, scores the test split once, fills `workdir` and returns the results."""
    return loop.train(Classification(settings, data), workdir)
