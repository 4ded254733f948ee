"""Where to look next: a score for each cell of a backbone's last map, and the box they pick."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

_AREA_COST = 2  # A box takes in the cells that have over twice the mean weight.
_LEAST_GAIN = 0.05  # If no box gains more, nothing stands out, and the next look takes it all.


class Pointer(NamedTuple):
    """score = cell . kernel + sharpness log(attention). With a kernel of 0, attention decides."""

    kernel: Any
    sharpness: Any


def log_attention(attention: jax.Array) -> jax.Array:
    """As the score takes it."""
    return jnp.log(attention + 1e-9)


def candidates(cells: int, shift: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every run of cells, the longest first.

    Returns:
      Its ends as shares [n, 2], its mask [n, cells], and the cost [n, n] of two runs' box.
    """
    ends = [(a, a + n) for n in range(cells, 0, -1) for a in range(cells - n + 1)]
    start, stop = np.transpose(ends)[..., None]
    inside = (start <= np.arange(cells)) & (np.arange(cells) < stop)
    edges = np.r_[0, (np.arange(1, cells) - shift) / cells, 1].astype(np.float32)
    cost = _AREA_COST * np.outer(*[inside.mean(1, np.float32)] * 2)
    cost[0, 0] = 1 - _LEAST_GAIN
    return edges[np.array(ends)], inside.astype(np.float32), cost


def best_box(weights: jax.Array, shift: float = 0) -> jax.Array:
    """The box of greatest weight less its area's cost.

    Args:
      weights: [N, S, S], which sum to 1 for each image.
      shift: The backbone's `CELL_SHIFT`.

    Returns:
      [N, 4], the left, top, right and bottom as shares of each side.
    """
    chex.assert_shape(weights, (None, weights.shape[-1], weights.shape[-1]))
    ends, inside, cost = candidates(weights.shape[-1], shift)
    with jax.default_matmul_precision("highest"):
        by_rows = (weights @ inside.T).swapaxes(1, 2) @ inside.T  # [N, columns' run, rows' run].
        gains = by_rows - cost
        columns = jax.nn.one_hot(gains.max(2).argmax(1), len(ends))
        rows = jax.nn.one_hot((gains * columns[..., None]).sum(1).argmax(1), len(ends))
        return jnp.stack([columns @ ends, rows @ ends], -1).reshape(-1, 4)


def point(pointer: Pointer, cells: jax.Array, logs: jax.Array, shift: float) -> jax.Array:
    """`best_box`, for cells [N, S, S, channels] and their `log_attention` [N, S, S]."""
    scores = (cells * pointer.kernel).sum(-1) + pointer.sharpness * logs
    return best_box(jax.nn.softmax(scores.reshape(len(scores), -1)).reshape(scores.shape), shift)
