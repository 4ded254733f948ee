"""Random changes to training images, made on the device."""

import dataclasses

import chex
import jax
import jax.numpy as jnp

from fbjax.system.settings import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Augmentation(Settings):
    """The defaults are the recipe of the Feedback Networks authors."""

    flip: bool = setting(True, "Mirror half of the training images.")
    crop_padding: int | None = setting(
        None,
        "Move each training image by up to this many pixels. By default an eighth of its side, "
        "and at most 4.",
        at_least=0,
    )
    jitter: float = setting(
        0.0, "Change brightness, contrast and colour by up to this share.", at_least=0, at_most=1
    )
    cutout: int = setting(0, "Side of a square to blank in each training image.", at_least=0)
    cutmix: int = setting(
        0, "Largest side of a square to paste in from another training image.", at_least=0
    )


def jitter_colours(key: jax.Array, image: jax.Array, share: float) -> jax.Array:
    """Changes a normalised image's brightness, contrast and colour by up to `share`."""
    brightness, contrast, colour = share * jax.random.uniform(key, (3,), minval=-1)
    image += colour * (image - image.mean(-1, keepdims=True))
    return image + (contrast * (image - image.mean()) + 2 * brightness)


def _square(key: jax.Array, side: jax.Array | int, image: jax.Array) -> jax.Array:
    """A mask [H, W, 1] with its centre anywhere in the image."""
    height, width, _ = image.shape
    centre = jax.random.uniform(key, (2,)) * jnp.array([height, width]) - 0.5
    rows = abs(jnp.arange(height) - centre[0]) < side / 2
    columns = abs(jnp.arange(width) - centre[1]) < side / 2
    return (rows[:, None] & columns)[..., None]


def _augment_one(key: jax.Array, image: jax.Array, settings: Augmentation) -> jax.Array:
    flip_key, crop_key, jitter_key, cutout_key = jax.random.split(key, 4)
    if settings.flip:
        image = jnp.where(jax.random.bernoulli(flip_key), image[:, ::-1], image)
    if settings.jitter:
        image = jitter_colours(jitter_key, image, settings.jitter)
    pad = settings.crop_padding
    if pad is None:
        pad = min(len(image) // 8, 4)
    if pad:
        top, left = jax.random.randint(crop_key, (2,), 0, 2 * pad + 1)
        padded = jnp.pad(image, [(pad, pad), (pad, pad), (0, 0)])
        image = jax.lax.dynamic_slice(padded, (top, left, 0), image.shape)
    if settings.cutout:
        image = jnp.where(_square(cutout_key, settings.cutout, image), 0, image)
    return image


def augment(key: jax.Array, images: jax.Array, settings: Augmentation) -> jax.Array:
    """Changes each of the normalised images [N, H, W, 3] in its own way."""
    chex.assert_rank(images, 4)
    keys = jax.random.split(key, len(images))
    return jax.vmap(lambda key, image: _augment_one(key, image, settings))(keys, images)


def cutmix(
    key: jax.Array, images: jax.Array, targets: jax.Array, largest: int
) -> tuple[jax.Array, jax.Array]:
    """Pastes a square from each image into the next, and mixes targets [N, classes] by its area.

    After Yun et al., 2019.
    """
    side_key, place_key = jax.random.split(key)
    sides = largest * jax.random.uniform(side_key, (len(images),))
    masks = jax.vmap(_square)(jax.random.split(place_key, len(images)), sides, images)
    mixed = targets + masks.mean((1, 2)) * (jnp.roll(targets, 1, 0) - targets)
    return jnp.where(masks, jnp.roll(images, 1, 0), images), mixed
