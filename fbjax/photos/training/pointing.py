"""Learning where to look from class labels alone.

The cells are pooled with the softmax of their scores. A good pointer makes that pool nearest to the
pools of the other images of its class, which it can do only by leaving out the background.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fbjax.photos.backbones.pointer import Pointer

_STEPS, _RATE, _PENALTY, _COSINE_SCALE = 30, 0.0075, 0.1, 20
# These widen the weights from the most telling cells to the whole subject.
_LEARNED_TEMPERATURE, _ATTENTION_TEMPERATURE = 1.5, 2


def by_attention(channels: int) -> Pointer:
    """It follows the backbone's own attention, and needs no fitting."""
    return Pointer(np.zeros(channels, np.float32), np.float32(1 / _ATTENTION_TEMPERATURE))


@jax.jit
def _fit_kernel(maps: jax.Array, members: jax.Array) -> jax.Array:
    """`members` is [N, classes], one-hot, with a row of 0 for each image to leave out."""
    maps = maps.astype(jnp.float32).reshape(len(maps), -1, maps.shape[-1])
    cells, logs, counted = maps[..., :-1], maps[..., -1], members.sum(1)
    cells -= cells.mean((0, 1))
    cells /= (spread := cells.std() + 1e-6)

    def loss(kernel: jax.Array) -> jax.Array:
        pools = jnp.einsum("ns,nsc->nc", jax.nn.softmax(cells @ kernel + logs), cells)
        pools -= pools.mean(0)
        pools *= jax.lax.rsqrt(jnp.square(pools).sum(1, keepdims=True) + 1e-12)
        others = 1 - jnp.eye(len(pools))
        cosines = (pools @ pools.T * others) @ members / jnp.maximum(others @ members, 1)
        losses = optax.softmax_cross_entropy(_COSINE_SCALE * cosines, members)
        return losses.sum() / counted.sum() + _PENALTY * jnp.square(kernel).sum()

    def step(_: int, state: tuple) -> tuple:
        updates, moments = adam.update(jax.grad(loss)(state[0]), state[1])
        return optax.apply_updates(state[0], updates), moments

    adam, start = optax.adam(_RATE), jnp.zeros(cells.shape[-1])
    return jax.lax.fori_loop(0, _STEPS, step, (start, adam.init(start)))[0] / spread


def fit_pointer(maps: np.ndarray, labels: np.ndarray, used: np.ndarray) -> Pointer:
    """From the `used` ones of different photos' maps, as `FeatureStore.maps` gives them."""
    members = (labels[:, None] == np.unique(labels)) & used[:, None]
    kernel = np.asarray(_fit_kernel(maps, members.astype(np.float32)))
    return Pointer(kernel / _LEARNED_TEMPERATURE, np.float32(1 / _LEARNED_TEMPERATURE))
