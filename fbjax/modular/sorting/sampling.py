"""Training lists, made on the device."""

import chex
import jax
import jax.numpy as jnp

from fbjax.modular.sorting.tape import DIGITS, Cells, Tape, with_null


def sample_list(key: jax.Array, length: jax.Array, room: int) -> Cells:
    """`length` random digits on `room + 1` cells, with the pointers on the first two."""
    digits = jax.random.randint(key, (room + 1,), 0, DIGITS)
    return Cells(jnp.where(jnp.arange(room + 1) < length, digits, -1), jnp.int32(0), jnp.int32(1))


def sample_midway(key: jax.Array, length: jax.Array, room: int, ordered: bool = False) -> Cells:
    """A random list with its pointers anywhere: A before B, if `ordered`."""
    values_key, a_key, b_key = jax.random.split(key, 3)
    a = jax.random.randint(a_key, (), 0, length)
    b = jax.random.randint(b_key, (), 0, length - ordered)
    if ordered:
        a, b = jnp.minimum(a, b), jnp.maximum(a, b + (b >= a))
    return Cells(sample_list(values_key, length, room).values, a, b)


def uniform_noise(key: jax.Array, x: jax.Array, noise: float) -> jax.Array:
    """Eq. 1: |x - U(0, noise)|."""
    chex.assert_type(x, float)
    return abs(x - jax.random.uniform(key, x.shape, maxval=noise))


def softmax_noise(key: jax.Array, digits: jax.Array, noise: float, sharpness: float) -> jax.Array:
    """Eq. 2: Eq. 1 on eleven elements, put back on the softmax's manifold, less the eleventh."""
    chex.assert_shape(digits, (..., DIGITS))
    return jax.nn.softmax(sharpness * uniform_noise(key, with_null(digits), noise))[..., :DIGITS]


def add_noise(key: jax.Array, tape: Tape, noise: float, sharpness: float) -> Tape:
    """Blurs a tape, as other modules' outputs might."""
    if not noise:
        return tape
    digits_key, a_key, b_key = jax.random.split(key, 3)
    digits = softmax_noise(digits_key, tape.digits, noise, sharpness)
    return Tape(digits, uniform_noise(a_key, tape.a, noise), uniform_noise(b_key, tape.b, noise))
