"""Training lists, made on the device."""

import jax
import jax.numpy as jnp

from fbjax.modular.sorting.tape import DIGITS, Tape, with_null


def sample_lengths(
    key: jax.Array, count: int, longest: int, accuracy: jax.Array | None = None
) -> jax.Array:
    """Lengths from 2 to `longest`: by Beta(1 + accuracy, 2 - accuracy), or else uniformly."""
    if accuracy is None:
        return jax.random.randint(key, (count,), 2, longest + 1)
    # Each length's share of the distribution, since drawing from it directly needs a slow loop.
    below = jax.scipy.special.betainc(1 + accuracy, 2 - accuracy, jnp.linspace(0, 1, longest))
    return 2 + jax.random.choice(key, longest - 1, (count,), p=jnp.diff(below))


def sample_values(key: jax.Array, length: jax.Array | int, cells: int) -> jax.Array:
    """`length` random digits, then -1 up to `cells`."""
    return jnp.where(jnp.arange(cells) < length, jax.random.randint(key, (cells,), 0, DIGITS), -1)


def sample_tape(key: jax.Array, length: jax.Array, cells: int, ordered: bool) -> Tape:
    """A random list with its pointers anywhere: A before B, if `ordered`."""
    values_key, a_key, b_key = jax.random.split(key, 3)
    a, b = (
        jax.random.randint(a_key, (), 0, length),
        jax.random.randint(b_key, (), 0, length - ordered),
    )
    if ordered:
        a, b = jnp.minimum(a, b), jnp.maximum(a, b + (b >= a))
    return Tape.of(sample_values(values_key, length, cells), a, b)


def uniform_noise(key: jax.Array, x: jax.Array, noise: float) -> jax.Array:
    """Eq. 1: |x - U(0, noise)|."""
    return abs(x - jax.random.uniform(key, x.shape, maxval=noise))


def softmax_noise(key: jax.Array, digits: jax.Array, noise: float, sharpness: float) -> jax.Array:
    """Eq. 2: Eq. 1 on eleven elements, put back on the softmax's manifold, less the eleventh."""
    return jax.nn.softmax(sharpness * uniform_noise(key, with_null(digits), noise))[..., :DIGITS]


def add_noise(key: jax.Array, tape: Tape, noise: float, sharpness: float) -> Tape:
    """Blurs a tape, or a stack of them, as other modules' outputs might."""
    if not noise:
        return tape
    digits_key, a_key, b_key = jax.random.split(key, 3)
    digits = softmax_noise(digits_key, tape.digits, noise, sharpness)
    return Tape(digits, uniform_noise(a_key, tape.a, noise), uniform_noise(b_key, tape.b, noise))
