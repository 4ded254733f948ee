"""`--views` and `--zooms`: each iteration sees the image mirrored, shifted or scaled."""

import jax
import jax.numpy as jnp

from fbjax.networks.config import NetworkConfig
from fbjax.networks.layers.batch_norm import Iteration
from fbjax.networks.layers.resize import resize


def _mirror_at_odd(x: jax.Array, iteration: Iteration) -> jax.Array:
    return jnp.where(iteration % 2 == 1, x[:, :, ::-1], x)


def view(
    images: jax.Array, config: NetworkConfig, iteration: Iteration, stride: int = 1
) -> jax.Array:
    """What an iteration sees, with sides that are multiples of `stride`.

    Views mirror the images at odd iterations, and move them one pixel at every second pair.
    """
    if config.views:
        shifted = jnp.concatenate([images[:, :1], images[:, :-1]], axis=1)
        shifted = jnp.concatenate([shifted[:, :, :1], shifted[:, :, :-1]], axis=2)
        images = _mirror_at_odd(jnp.where(iteration // 2 % 2 == 1, shifted, images), iteration)
    scanned = isinstance(iteration, jax.Array)  # Then it is past the last new zoom.
    zoom = config.zooms[-1 if scanned or iteration >= len(config.zooms) else iteration]
    return resize(images, *(max(round(x * zoom / stride), 1) * stride for x in images.shape[1:3]))


def undo_view(maps: jax.Array, iteration: Iteration, stride: int) -> jax.Array:
    """Aligns a view's maps [N, H, W, C] with the image, of which a cell spans `stride` pixels."""
    maps, share = _mirror_at_odd(maps, iteration), iteration // 2 % 2 / stride
    maps += share * (jnp.concatenate([maps[:, 1:], maps[:, -1:]], axis=1) - maps)
    return maps + share * (jnp.concatenate([maps[:, :, 1:], maps[:, :, -1:]], axis=2) - maps)
