"""Networks as a user might write them."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp

import fbjax
from tests import tiny


class Attentive(nn.Module):
    """Attends over patches again and again. It has dropout, and no batch statistics."""

    classes: int
    iterations: int = 3
    width: int = 8
    dropout: float = 0.1

    @nn.compact
    def __call__(self, carry, images, iteration, train):
        if carry is None:
            patches = nn.Conv(self.width, (4, 4), 4, name="patches")(images)
            place = self.param("place", nn.initializers.normal(), (1, 2, 2, self.width))
            carry = {"tokens": (patches + place).reshape(-1, 4, self.width)}
        x = carry["tokens"]
        attention = nn.MultiHeadAttention(2, dropout_rate=self.dropout, name="attention")
        x = x + attention(nn.LayerNorm(name="norm")(x), deterministic=not train)
        pooled = nn.Dropout(self.dropout)(nn.gelu(x).mean(1), deterministic=not train)
        return {"tokens": x}, nn.Dense(self.classes, name="head")(pooled)


class Pyramid(nn.Module):
    """Written with `setup` and a module as an attribute. Its carry shrinks at every step."""

    module: nn.Module
    iterations: int = 2

    def setup(self):
        self.convs = [nn.Conv(6, (3, 3), 2) for _ in range(self.iterations)]
        self.norms = [nn.BatchNorm(momentum=0.8) for _ in range(self.iterations)]
        self.gain = self.variable("frozen", "gain", lambda: jnp.full(6, 1.5))
        self.mask = self.variable("frozen", "mask", lambda: jnp.full(6, -jnp.inf))

    def __call__(self, carry, images, iteration, train):
        x = self.convs[iteration](images if carry is None else carry)
        x = nn.relu(self.norms[iteration](x, use_running_average=not train))
        x = jnp.maximum(x * self.gain.value.at[0].set(1), self.mask.value)
        return x, self.module(x.mean((1, 2)))


def train(folder, network, data=None, **changes):
    recipe = {"optimizer": "muon", "learning_rate": 0.02, "adam_rate": 0.04, "schedule": "linear"}
    settings = tiny.settings(**recipe, steps=120, checkpoint_every=60, **changes)
    settings = dataclasses.replace(settings, architecture=fbjax.Architecture())
    return fbjax.train_classifier(settings, data or tiny.data(), folder, network=network)
