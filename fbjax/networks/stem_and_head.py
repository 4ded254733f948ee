"""Section 4.2.5: the layers before and after a network's body."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from fbjax.networks.config import NetworkConfig
from fbjax.networks.image_network import Prediction
from fbjax.networks.layers.batch_norm import Iteration
from fbjax.networks.layers.conv_norm import ConvNorm


class Stem(nn.Module):
    """The paper's pre-process, C -> BN -> ReLU, once for each of `stem_widths`.

    Attributes:
      runs: At how many iterations it runs. Batch norm keeps statistics for each.
    """

    config: NetworkConfig
    runs: int = 1

    @nn.compact
    def __call__(self, x: jax.Array, iteration: Iteration, train: bool) -> jax.Array:
        config, options = self.config, self.config.conv_options(self.runs)
        for depth, stride in enumerate(config.stem_strides):
            size = 3 if depth else config.first_kernel
            layer = ConvNorm(
                config.stem_widths[depth], size, stride, name=f"layer{depth}", **options
            )
            x = nn.relu(layer(x, iteration, train))
        return x


class Head(nn.Module):
    """The paper's post-process: ReLU, a global average and a dense layer.

    Attributes:
      runs: As for `Stem`.
      per_pixel: Leave out the average, so that every cell of the map has logits.
    """

    config: NetworkConfig
    classes: int
    runs: int
    per_pixel: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, iteration: Iteration, train: bool) -> Prediction:
        if width := self.config.head_width:
            options = self.config.conv_options(self.runs)
            x = ConvNorm(width, size=1, name="widen", **options)(x, iteration, train)
        features = nn.relu(x).astype(jnp.float32)
        if not self.per_pixel:
            features = features.mean((1, 2))
        return Prediction(nn.Dense(self.classes, name="dense")(features), features)
