"""What the state does in trained feedback networks, on CIFAR-100's validation images, as JSON.

python -m tools.state [--source=CIFAR_100] RUN...

For each run folder it gives the top-1 of each iteration, the same with one set of batch-norm
statistics for all iterations, and how far each iteration moves the pooled features.
"""

import functools
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import fbjax
from fbjax.classification.datasets.splits import training_parts
from fbjax.cli.command import Command
from fbjax.cli.process import run
from fbjax.data.image_set import ImageSet
from fbjax.data.padding import in_batches
from fbjax.networks import protocol
from fbjax.networks.image_network import Prediction
from fbjax.photos.classifier import Classifier
from fbjax.report.saved_run import SavedRun
from fbjax.storage.models import load_as
from fbjax.system import runtime


def _shared(statistics: np.ndarray) -> np.ndarray:
    """About what one running average would hold, if every iteration updated it."""
    return np.broadcast_to(statistics.mean(0), statistics.shape)


def _measure(folder: Path, images: ImageSet) -> dict[str, Any]:
    model, settings = load_as(Classifier, folder), SavedRun.read(folder).settings
    shares = settings["validation_share"], settings["calibration_share"]
    validation = images.select(training_parts(images, *shares, None)[1])
    predict = runtime.tuned_jit(functools.partial(protocol.predict, model.network))

    def predictions(variables: protocol.Variables) -> Prediction:
        batches = map(validation.read, in_batches(range(len(validation)), 250))
        parts = [
            predict(variables, model.pixels.normalize(jnp.asarray(batch))) for batch in batches
        ]
        return jax.tree.map(lambda *each: np.concatenate(each, axis=1), *parts)

    own = predictions(model.variables)
    statistics = jax.tree.map(_shared, model.variables["batch_stats"])
    shared = predictions(model.variables | {"batch_stats": statistics})
    length = functools.partial(np.linalg.norm, axis=(1, 2))
    return {
        "val_top1": (own.logits.argmax(-1) == validation.labels).mean(1).tolist(),
        "shared_val_top1": (shared.logits.argmax(-1) == validation.labels).mean(1).tolist(),
        "change": (length(np.diff(own.features, axis=0)) / length(own.features[1:])).tolist(),
    }


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = Command(__doc__)
    command.flag("source", str, "", "A copy of CIFAR-100. Without it, it downloads.")
    folders = map(Path, command.parse(arguments))
    images = fbjax.load_cifar100(command.values.source).train
    print(json.dumps({"/".join(x.parts[-3:]): _measure(x, images) for x in folders}, indent=1))


if __name__ == "__main__":
    run(main)
