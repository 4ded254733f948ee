"""The residual connection without weights (He et al., 2016, option A)."""

import jax
import jax.numpy as jnp


def add_shortcut(y: jax.Array, x: jax.Array, stride: int) -> jax.Array:
    """Adds x to y, subsampled by `stride`, its channels padded with zeros or cut to fit."""
    x = x[:, ::stride, ::stride, : y.shape[-1]].astype(y.dtype)
    return y + jnp.pad(x, [(0, 0)] * 3 + [(0, y.shape[-1] - x.shape[-1])])
