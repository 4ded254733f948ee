"""Training a classifier, from scratch or over a backbone."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import optax

from fbjax.classification.datasets.image_data import ImageData
from fbjax.classification.report import section
from fbjax.classification.settings import ClassifierSettings
from fbjax.classification.trainer import classification_task
from fbjax.networks import custom
from fbjax.storage.models import read_model
from fbjax.system.errors import require
from fbjax.training.update import Loss
from fbjax.training.workflow import run_task

if TYPE_CHECKING:
    from fbjax.photos.classifier import Classifier
    from fbjax.photos.training.settings import PretrainedSettings


def _open_teacher(name: str, network: nn.Module | None) -> "Classifier":
    from fbjax.photos.classifier import Classifier  # It may have a backbone.

    bundle, folder = read_model(name, Classifier)
    own = bundle.description["network"]["kind"] == custom.KIND
    return Classifier._restore(bundle, folder, network if own else None)


def train_classifier(
    settings: "ClassifierSettings | PretrainedSettings",
    data: ImageData,
    workdir: str | Path,
    *,
    network: nn.Module | None = None,
    loss: Loss | None = None,
    optimizer: optax.GradientTransformation | None = None,
    data_dir: str | Path | None = None,
) -> dict[str, Any]:
    """Trains or resumes, scores the test split once, fills `workdir` and returns the results.

    Args:
      network: In the place of `settings.architecture`, a `FeedbackNetwork`, or a Flax module with
        an attribute `iterations` whose call takes one step:
        `carry, logits = network(carry, images, iteration, train)`. `carry` is None at first, and
        then what the last step returned: any pytree, batch axis first. `images` is float32
        [N, H, W, 3], centred and scaled. `iteration` is a Python int from 0, and `logits` is
        [N, classes].
      loss: In the place of `settings.objective`, `loss(logits, labels, iteration)` gives one
        iteration's scalar, for logits [N, classes] and integer labels [N]. Their sum is minimised.
      optimizer: In the place of `settings.optimization`, any of optax's.
      data_dir: With `PretrainedSettings`, the cache for the backbone's features.
    """
    if isinstance(settings, ClassifierSettings):
        teacher = _open_teacher(settings.order_by, network) if settings.order_by else None
        task = classification_task(settings, data, network, loss, optimizer, teacher)
        return run_task(task, workdir, section)

    from fbjax.photos import report
    from fbjax.photos.training.trainer import PretrainedClassification

    for name, given in {"network": network, "loss": loss, "optimizer": optimizer}.items():
        require(given is None, f"{name} cannot go with a pretrained backbone. Give one.")
    return run_task(PretrainedClassification(settings, data, data_dir), workdir, report)
