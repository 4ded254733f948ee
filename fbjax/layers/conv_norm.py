"""The paper's unit of depth: a convolution followed by batch norm."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from fbjax.layers.batch_norm import Iteration, IterationBatchNorm
from fbjax.layers.convolution import convolve


class ConvNorm(nn.Module):
    """C(in, features, size, stride) -> BN, with He initialisation by fan-out.

    Attributes:
      gates: Compute this many such layers as one convolution, side by side in the channels.
      dtype: The type to compute in. Weights and statistics stay float32.
      iterations, initial_scale: As for `IterationBatchNorm`.
    """

    features: int
    size: int = 3
    stride: int = 1
    gates: int = 1
    iterations: int = 1
    initial_scale: float = 1.0
    dtype: DTypeLike = jnp.float32

    def convolve(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        """A method of its own, so that an exporter can put the direct form in its place."""
        return convolve(x, kernel, self.stride)

    @nn.compact
    def __call__(self, x: jax.Array, iteration: Iteration, train: bool) -> jax.Array:
        """Maps x [N, H, W, in] to [N, H / stride, W / stride, gates * features]."""
        he = nn.initializers.variance_scaling(2.0 * self.gates, "fan_out", "normal")
        shape = (self.size, self.size, x.shape[-1], self.gates * self.features)
        kernel = self.param("kernel", he, shape)
        x = self.convolve(x.astype(self.dtype), kernel.astype(self.dtype))
        norm = IterationBatchNorm(self.iterations, self.initial_scale, name="norm")
        return norm(x, iteration, train)
