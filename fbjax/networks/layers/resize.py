"""Resizing images and feature maps."""

import jax


def resize(x: jax.Array, height: int, width: int) -> jax.Array:
    """Maps x [N, H, W, C] to [N, height, width, C] with Pillow's bicubic filter."""
    if x.shape[1:3] == (height, width):
        return x
    return jax.image.resize(x, (x.shape[0], height, width, x.shape[3]), "bicubic")
