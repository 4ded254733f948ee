"""Section 4.2.5: the layers before and after the body, shared by every classifier."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from fbjax.feedback.architecture import Architecture
from fbjax.layers.batch_norm import Iteration
from fbjax.layers.conv_norm import ConvNorm


class Prediction(NamedTuple):
    """Logits [..., N, classes], and the pooled features [..., N, channels] behind them."""

    logits: jax.Array
    features: jax.Array


class Stem(nn.Module):
    """The paper's pre-process, C -> BN -> ReLU, once for each of `stem_widths`."""

    architecture: Architecture
    runs: int = 1

    @nn.compact
    def __call__(self, x: jax.Array, iteration: Iteration, train: bool) -> jax.Array:
        shape, options = self.architecture, self.architecture.conv_options(self.runs)
        for depth, stride in enumerate(shape.stem_strides):
            size = 3 if depth else shape.first_kernel
            layer = ConvNorm(
                shape.stem_widths[depth], size, stride, name=f"layer{depth}", **options
            )
            x = nn.relu(layer(x, iteration, train))
        return x


class Head(nn.Module):
    """The paper's post-process: ReLU, a global average and a dense layer."""

    architecture: Architecture
    classes: int

    @nn.compact
    def __call__(self, x: jax.Array, iteration: Iteration, train: bool) -> Prediction:
        shape = self.architecture
        if shape.head_width:
            options = shape.conv_options(shape.answers)
            x = ConvNorm(shape.head_width, size=1, name="widen", **options)(x, iteration, train)
        features = nn.relu(x).astype(jnp.float32).mean((1, 2))
        return Prediction(nn.Dense(self.classes, name="dense")(features), features)
