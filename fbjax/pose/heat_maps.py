"""Joints as Gaussian heat maps, and back.

A position is x and y in a person's window, from -0.5 at one edge to 0.5 at the other.
"""

import chex
import jax
import jax.numpy as jnp


def encode(positions: jax.Array, size: int, sigma: float) -> jax.Array:
    """The logits [..., size, size, J] of Gaussians at positions [..., J, 2], `sigma` cells wide."""
    chex.assert_shape(positions, (..., None, 2))
    chex.assert_type(positions, float)
    cells = (positions + 0.5) * size - 0.5
    along = -0.5 * ((jnp.arange(size)[:, None, None] - cells[..., None, :, :]) / sigma) ** 2
    return along[..., :, None, :, 1] + along[..., None, :, :, 0]


def decode(logits: jax.Array) -> jax.Array:
    """Undoes `encode`: the peak of the parabola through the best cell and two beside it.

    The logarithm of a Gaussian is a parabola, so this is exact for one, even just off the map.
    """
    chex.assert_shape(logits, (..., logits.shape[-2], logits.shape[-2], None))
    maps, size = jnp.moveaxis(logits, -1, -3), logits.shape[-2]
    row, column = jnp.divmod(maps.reshape(*maps.shape[:-2], -1).argmax(-1), size)

    def peak(maps: jax.Array, line: jax.Array, best: jax.Array) -> jax.Array:
        values = jnp.take_along_axis(maps, line[..., None, None], -2)[..., 0, :]
        centre = best.clip(1, size - 2)
        three = jnp.take_along_axis(values, centre[..., None] + jnp.arange(-1, 2), -1)
        left, middle, right = jnp.moveaxis(three, -1, 0)
        offset = (right - left) / jnp.maximum(2 * (2 * middle - left - right), 1e-6)
        return centre + offset.clip(-2, 2)

    cells = jnp.stack([peak(maps, row, column), peak(maps.swapaxes(-1, -2), column, row)], -1)
    return (cells + 0.5) / size - 0.5


def heat_map_loss(
    logits: jax.Array, positions: jax.Array, annotated: jax.Array, sigma: float
) -> jax.Array:
    """The cross-entropy of maps [T, N, H, W, J] with the Gaussians, summed over the iterations.

    A joint that is not annotated [N, J], or that lies outside the window, adds nothing.
    """
    chex.assert_shape(logits, (None, len(positions), None, None, positions.shape[1]))
    chex.assert_shape(annotated, positions.shape[:2])
    chex.assert_type(annotated, bool)
    counted = annotated & (abs(positions) <= 0.5).all(-1)
    targets = jax.nn.softmax(encode(positions, logits.shape[-2], sigma), axis=(1, 2))
    losses = -(targets * jax.nn.log_softmax(logits, axis=(2, 3))).sum((0, 2, 3))
    return jnp.where(counted, losses, 0).sum() / jnp.maximum(counted.sum(), 1)
