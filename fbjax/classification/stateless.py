"""A control for feedback: the same weights and the same views of an image, with the state off."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from fbjax.classification.model import TrainedClassifier
from fbjax.data.batches import batch_positions
from fbjax.data.image_set import ImageSet
from fbjax.data.padding import call_padded, in_batches
from fbjax.networks.image_network import ImageNetwork
from fbjax.networks.protocol import Variables
from fbjax.system import runtime
from fbjax.system.progress import with_progress
from fbjax.training.batch_statistics import count_batches, fresh_statistics


def stateless_top1(
    model: TrainedClassifier, logits: np.ndarray, train: ImageSet, test: ImageSet, batch_size: int
) -> list[float] | None:
    """Top-1 if every iteration starts from an empty state, and those so far are averaged.

    Args:
      logits: The network's own for `test`, [T, N, classes].
      train: Gives batch norm its statistics. Those from training fit features that had the state.

    Returns:
      None for a user's own network, which need not accept an empty carry after its first step.
    """
    network = model.network
    if not network.has_state:
        scores = logits
    elif network.same_input is None:
        return None
    elif network.same_input:
        scores = logits[[0] * len(logits)]
    else:
        later = _later_logits(model, train, test, batch_size)
        scores = scipy.special.softmax(np.concatenate([logits[:1], later]), -1).cumsum(0)
    return (scores.argmax(-1) == test.labels).mean(-1).tolist()


def _each_alone(network: ImageNetwork, images: jax.Array, train: bool) -> jax.Array:
    return jnp.stack([network(None, images, t, train)[1] for t in range(1, network.iterations)], 1)


def _later_logits(
    model: TrainedClassifier, train: ImageSet, test: ImageSet, size: int
) -> np.ndarray:
    network, variables, pixels = model.network, model.variables, model.pixels

    @functools.partial(runtime.tuned_jit, static_argnums=0)
    def run(measure: bool, variables: Variables, images: jax.Array) -> Any:
        x = pixels.normalize(images)
        return network.apply(variables, x, measure, method=_each_alone, mutable="batch_stats")

    def updated(statistics: Any, batch: int) -> Any:
        images = train.read(batch_positions(batch, len(train), size, seed=0))
        _, after = run(True, variables | {"batch_stats": statistics}, images)
        return jax.device_get(after["batch_stats"])

    fresh = fresh_statistics(variables["batch_stats"], updated, count_batches(len(train), size))
    refitted = variables | {"batch_stats": fresh}

    def predict(positions: np.ndarray) -> np.ndarray:
        return np.asarray(run(False, refitted, test.read(positions))[0])

    every = with_progress(range(len(test)), "Scoring with the state off", "images")
    chunks = [call_padded(predict, x, [size]) for x in in_batches(every, size)]
    return np.concatenate(chunks).swapaxes(0, 1)
