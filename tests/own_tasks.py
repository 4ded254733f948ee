"""A user's own task, with public names alone: blurring oblong maps of five channels."""

import flax.linen as nn
import numpy as np
import optax

import fbjax


class Smoother(nn.Module):
    features: int = 6
    iterations: int = 3

    @nn.compact
    def __call__(self, carry, maps, iteration, train):
        carry, hidden = fbjax.FeedbackCell(self.features, stack=1, name="cell")(carry, maps)
        return carry, nn.Dense(1, name="head")(hidden)[..., 0]


def batches(step, size=8):
    maps = np.random.default_rng(step).normal(size=(size, 6, 10, 5)).astype(np.float32)
    return maps, (maps[..., 0] + maps[..., 3]) / 4


def loss(outputs, targets, iteration):
    return optax.squared_error(outputs, targets).mean()


def train(folder, **changes):
    arguments = {"network": Smoother(), "batches": batches, "loss": loss, "steps": 60}
    arguments |= {"optimizer": optax.adam(0.02), "checkpoint_every": 20}
    return fbjax.train(workdir=folder, **arguments | changes)
