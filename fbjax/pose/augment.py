"""Random changes to a person's window, made on the device."""

import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp

from fbjax.data.augment import jitter_colours
from fbjax.pose.joints import MIRRORED
from fbjax.system.settings import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class PoseAugmentation(Settings):
    """The defaults are those of Newell et al., 2016."""

    flip: bool = setting(True, "Mirror half of the people, and swap their left and right joints.")
    rotation: float = setting(30.0, "Turn by up to this many degrees.", at_least=0, at_most=180)
    scaling: float = setting(0.25, "Zoom by up to this share.", at_least=0, at_most=0.5)
    shift: float = setting(0.0, "Move by up to this share of the window.", at_least=0, at_most=0.25)
    jitter: float = setting(
        0.2, "Change brightness, contrast and colour by up to this share.", at_least=0, at_most=1
    )


def _augment_one(
    key: jax.Array,
    crop: jax.Array,
    positions: jax.Array,
    annotated: jax.Array,
    size: int,
    settings: PoseAugmentation,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    shape_key, colour_key = jax.random.split(key)
    draws = jax.random.uniform(shape_key, (5,), minval=-1)
    angle, zoom = jnp.radians(settings.rotation) * draws[0], 1 + settings.scaling * draws[1]
    flip, shift = (draws[2] < 0) & settings.flip, settings.shift * draws[3:]
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    turn = jnp.array([[cos, -sin], [sin, cos]]) * jnp.array([1 - 2 * flip, 1])
    exactly = functools.partial(jnp.matmul, precision="highest")  # A TPU would round to 8 bits.

    centres = (jnp.arange(size) + 0.5) / size - 0.5
    grid = jnp.stack(jnp.meshgrid(centres, centres), axis=-1)
    x, y = jnp.moveaxis((zoom * exactly(grid, turn.T) + shift) * size + len(crop) / 2 - 0.5, -1, 0)
    sample = functools.partial(jax.scipy.ndimage.map_coordinates, coordinates=[y, x], order=1)
    image = jitter_colours(colour_key, jax.vmap(sample, -1, -1)(crop), settings.jitter)

    order = jnp.where(flip, MIRRORED, jnp.arange(len(MIRRORED)))
    return image, exactly(positions - shift, turn)[order] / zoom, annotated[order]


def augment_poses(
    key: jax.Array,
    crops: jax.Array,
    positions: jax.Array,
    annotated: jax.Array,
    size: int,
    settings: PoseAugmentation,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Cuts a window of `size` from each normalised crop, and moves the joints [N, 16, 2] along."""
    chex.assert_shape([positions, annotated], [(len(crops), len(MIRRORED), 2), positions.shape[:2]])
    one = functools.partial(_augment_one, size=size, settings=settings)
    return jax.vmap(one)(jax.random.split(key, len(crops)), crops, positions, annotated)
