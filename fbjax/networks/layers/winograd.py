"""Winograd's F(4, 3) (Lavin and Gray, 2016) down the rows of a 3x3 convolution.

Four rows of output cost six convolutions with one row of a kernel, where the direct form takes
twelve. Transforming the columns too would save more products, but its copies cost more than that.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

# Winograd saves work in proportion to in * out channels, and adds it in proportion to in + out.
# These are the ratios from which it pays. In training it also multiplies the time to compile.
_LEAST_RATIO, _LEAST_RATIO_IN_TRAINING = 16, 48
_TILE = 4
_INPUT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)


def is_faster(x: jax.Array, kernel: jax.Array, stride: int, training: bool) -> bool:
    """Whether it applies to this convolution, and beats the direct form on a CPU."""
    batch, height, width, channels = x.shape
    ratio = channels * kernel.shape[3] / (channels + kernel.shape[3])
    return (
        (kernel.shape[0], stride, x.dtype, height % _TILE) == (3, 1, jnp.float32, 0)
        and ratio >= (_LEAST_RATIO_IN_TRAINING if training else _LEAST_RATIO)
        and batch * height * width >= 512  # Enough pixels to pay for transforming the kernel.
    )


def _mix(matrix: np.ndarray, arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """The matrix times the list, as sums that XLA fuses with their neighbours."""
    terms = ([float(w) * x for w, x in zip(row, arrays, strict=True) if w] for row in matrix)
    return [sum(rest, first) for first, *rest in terms]


def _tiles(x: jax.Array) -> list[jax.Array]:
    padded = jnp.pad(x, [(0, 0), (1, 1), (0, 0), (0, 0)])
    return _mix(_INPUT, [padded[:, row : row + x.shape[1] - 3 : _TILE] for row in range(_TILE + 2)])


def convolution(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Convolves x [N, 4 T, W, in] with kernel [3, 3, in, out] at stride 1, to about 1e-6."""
    layout = ("NHWC", "HWIO", "NHWC")
    products = [
        jax.lax.conv_general_dilated(tile, row[None], (1, 1), "SAME", dimension_numbers=layout)
        for tile, row in zip(_tiles(x), _mix(_KERNEL, list(kernel)), strict=True)
    ]
    return jnp.stack(_mix(_OUTPUT, products), axis=2).reshape(*x.shape[:3], -1)


def kernel_gradient(x: jax.Array, dy: jax.Array) -> jax.Array:
    """The gradient of `convolution` for its kernel, given that of its output."""
    # Or XLA would keep the forward pass's tiles, which are half as large again as x.
    x, dy = jax.lax.optimization_barrier((x, dy))
    d_products = _mix(_OUTPUT.T, [dy[:, row::_TILE] for row in range(_TILE)])
    (width, channels), rows = x.shape[2:], []
    for tile, d_product in zip(_tiles(x), d_products, strict=True):
        padded = jnp.pad(d_product, [(0, 0), (0, 0), (1, 1), (0, 0)])
        shifts = jnp.concatenate([padded[:, :, start : start + width] for start in (2, 1, 0)], -1)
        row = tile.reshape(-1, channels).T @ shifts.reshape(-1, shifts.shape[-1])
        rows.append(row.reshape(channels, 3, -1).swapaxes(0, 1))
    return jnp.stack(_mix(_KERNEL.T, rows))
