"""The plain convolution, which accelerators run and every fast path must equal."""

import jax
from jax import lax

NHWC = ("NHWC", "HWIO", "NHWC")


def padding(x: jax.Array, size: int, stride: int) -> list[tuple[int, int]]:
    """Zeros before and after each spatial axis. Output i is centred on input stride * i."""
    before = (size - 1) // 2
    return [(before, size - 1 - before - (length - 1) % stride) for length in x.shape[1:3]]


def direct_convolution(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Convolves x [N, H, W, in] with kernel [k, k, in, out]."""
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding(x, kernel.shape[0], stride), dimension_numbers=NHWC
    )
