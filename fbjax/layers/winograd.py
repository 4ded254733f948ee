"""Winograd's F(4x4, 3x3) convolution (Lavin and Gray, 2016), as matrix products.

A 4x4 tile of output costs 36 products per pair of channels, where the direct form takes 144.
Padding and tiling are folded into two constant matrices over the whole map, so nothing is
gathered. Those grow with the square of the map's area, which confines this to small maps.
"""

import jax
import jax.numpy as jnp
import numpy as np

_TILE, _POINTS = 4, 6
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


def _along_axis(length: int) -> tuple[np.ndarray, np.ndarray]:
    """The input transform [point, tile, position] and the output one [position, point, tile]."""
    tiles = -(-length // _TILE)
    encode = np.zeros((_POINTS, tiles, tiles * _TILE + 2), np.float32)
    decode = np.zeros((tiles * _TILE, _POINTS, tiles), np.float32)
    for tile in range(tiles):
        start = tile * _TILE
        encode[:, tile, start : start + _POINTS] = _INPUT
        decode[start : start + _TILE, :, tile] = _OUTPUT
    return encode[:, :, 1 : length + 1], decode[:length]


def winograd_convolution(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Convolves x [N, H, W, in] with kernel [3, 3, in, out] at stride 1, to about 1e-5."""
    batch, height, width, channels = x.shape
    area, points = height * width, _POINTS**2
    (encode_h, decode_h), (encode_w, decode_w) = _along_axis(height), _along_axis(width)
    encode = np.einsum("ath,buw->abtuhw", encode_h, encode_w).reshape(-1, area)
    decode = np.einsum("hat,wbu->hwabtu", decode_h, decode_w).reshape(area, -1)

    weights = jnp.dot(np.kron(_KERNEL, _KERNEL).astype(np.float32), kernel.reshape(9, -1))
    tiles = jnp.dot(encode, x.transpose(1, 2, 0, 3).reshape(area, -1))
    products = tiles.reshape(points, -1, channels) @ weights.reshape(points, channels, -1)
    y = jnp.dot(decode, products.reshape(len(encode), -1))
    return y.reshape(height, width, batch, -1).transpose(2, 0, 1, 3)
