"""Convolutions and their gradients, in the forms that XLA's CPU back end runs fast.

XLA has a fast kernel for NHWC convolutions only. Autodiff writes gradients in other layouts,
and inside a loop they run dozens of times slower, so both are written here as NHWC convolutions.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fbjax.layers import winograd
from fbjax.layers.direct_convolution import NHWC, direct_convolution, padding

# Winograd saves work in proportion to in * out channels, and adds it in proportion to in + out.
# These are the ratios from which it pays. In training it also multiplies the time to compile.
_LEAST_RATIO, _LEAST_RATIO_IN_TRAINING = 16, 48


def _suits_winograd(x: jax.Array, kernel: jax.Array, stride: int, training: bool) -> bool:
    batch, height, width, channels = x.shape
    ratio = channels * kernel.shape[3] / (channels + kernel.shape[3])
    return (
        (kernel.shape[0], stride, x.dtype, height % winograd.TILE) == (3, 1, jnp.float32, 0)
        and ratio >= (_LEAST_RATIO_IN_TRAINING if training else _LEAST_RATIO)
        and batch * height * width >= 512  # Enough pixels to pay for transforming the kernel.
    )


@jax.named_scope("cpu_convolution")
def forward(x: jax.Array, kernel: jax.Array, stride: int, training: bool) -> jax.Array:
    """The value of `direct_convolution`. `training` says that its gradients will follow."""
    if _suits_winograd(x, kernel, stride, training):
        return winograd.convolution(x, kernel)
    return direct_convolution(x, kernel, stride)


@jax.named_scope("cpu_convolution")
def gradients(
    x: jax.Array, kernel: jax.Array, dy: jax.Array, stride: int
) -> tuple[jax.Array, jax.Array]:
    """The gradients of `direct_convolution` for x and the kernel, given its output's, dy."""
    if _suits_winograd(x, kernel, stride, training=True):
        turned = kernel[::-1, ::-1].swapaxes(2, 3)
        return winograd.convolution(dy, turned), winograd.kernel_gradient(x, dy)
    return _input_gradient(x, kernel, dy, stride), _kernel_gradient(x, kernel, dy, stride)


def _input_gradient(x: jax.Array, kernel: jax.Array, dy: jax.Array, stride: int) -> jax.Array:
    """dx[stride * m + p] = sum over d of dy[m + d] kernel[p + before - stride * d].

    Each phase p becomes a block of output channels. Autodiff would spread dy out with zeros
    instead, and multiply by them.
    """
    size, (batch, height, width, _) = kernel.shape[0], dy.shape
    before = (size - 1) // 2
    offsets = np.arange(-((size - 1 - before) // stride), (stride - 1 + before) // stride + 1)
    taps = np.arange(stride) + before - stride * offsets[:, None] + stride
    padded = jnp.pad(kernel, [(stride, stride)] * 2 + [(0, 0)] * 2)
    by_phase = padded[taps][:, :, taps].transpose(0, 2, 5, 1, 3, 4)
    dx = lax.conv_general_dilated(
        dy,
        by_phase.reshape(*by_phase.shape[:3], -1),
        (1, 1),
        [(-int(offsets[0]), int(offsets[-1]))] * 2,
        dimension_numbers=NHWC,
    )
    dx = dx.reshape(batch, height, width, stride, stride, -1).swapaxes(2, 3)
    return dx.reshape(batch, height * stride, width * stride, -1)[:, : x.shape[1], : x.shape[2]]


def _kernel_gradient(x: jax.Array, kernel: jax.Array, dy: jax.Array, stride: int) -> jax.Array:
    """Slides dy over x, with the images of the batch in the place of channels."""
    return lax.conv_general_dilated(
        x.transpose(3, 1, 2, 0),
        dy.transpose(1, 2, 0, 3),
        (1, 1),
        padding(x, kernel.shape[0], stride),
        rhs_dilation=(stride, stride),
        dimension_numbers=NHWC,
    ).transpose(1, 2, 0, 3)
