"""Bicubic resizing, as two matrix products that every back end and ONNX compute alike."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np


def _weights(old: int, new: int) -> np.ndarray:
    """The matrix [old, new] of Keys's cubic, widened when shrinking so that it averages."""
    centres = (np.arange(new) + 0.5) * old / new
    d = abs(np.arange(old)[:, None] + 0.5 - centres) / max(old / new, 1)
    near, far = np.polyval([1.5, -2.5, 0, 1], d), np.polyval([-0.5, 2.5, -4, 2], d)
    weights = np.select([d < 1, d < 2], [near, far])
    return (weights / weights.sum(0)).astype(np.float32)


class Resize(nn.Module):
    """It has no weights. It is a module so that its multiply-adds are counted with the rest."""

    def along(self, x: jax.Array, axis: int, size: int) -> jax.Array:
        """Resizes one axis."""
        weights = _weights(x.shape[axis], size)
        resized = jnp.matmul(jnp.moveaxis(x, axis, -1), weights, precision="highest")
        return jnp.moveaxis(resized, -1, axis)

    def __call__(self, x: jax.Array, height: int, width: int) -> jax.Array:
        """Maps x [N, H, W, C] to [N, height, width, C]."""
        for axis, size in ((1, height), (2, width)):
            if x.shape[axis] != size:
                x = self.along(x, axis, size)
        return x
