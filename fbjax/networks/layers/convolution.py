"""A 2-D convolution in two forms: the plain one, and an equal one that is faster on a CPU."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fbjax.networks.layers import winograd

_NHWC = ("NHWC", "HWIO", "NHWC")


def plain_convolution(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Output i is centred on input stride * i, with zeros beyond the edges.

    Args:
      x: [N, H, W, in].
      kernel: [k, k, in, out].
      stride: 1 or 2.

    Returns:
      [N, ceil(H / stride), ceil(W / stride), out].
    """
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), _padding(x, kernel.shape[0], stride), dimension_numbers=_NHWC
    )


def _padding(x: jax.Array, size: int, stride: int) -> list[tuple[int, int]]:
    before = (size - 1) // 2
    return [(before, size - 1 - before - (length - 1) % stride) for length in x.shape[1:3]]


def fast_convolution(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Equals `plain_convolution` in value and gradient, but does not support `jax.jvp`.

    The algorithm is chosen when the program is lowered, and an accelerator gets the plain one.
    """
    chex.assert_rank([x, kernel], 4)
    chex.assert_shape(kernel, (kernel.shape[0], kernel.shape[0], x.shape[-1], None))
    # On a map smaller than the kernel XLA swaps the two, and then has only a very slow loop.
    if kernel.shape[0] == 1 or max(x.shape[1:3]) < kernel.shape[0]:
        return _as_product(x, kernel, stride)
    return _convolution(x, kernel, stride)


def _as_product(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    size, (height, width) = kernel.shape[0], x.shape[1:3]
    padded = jnp.pad(x, [(0, 0), *_padding(x, size, 1), (0, 0)])
    taps = [
        padded[:, i : i + height : stride, j : j + width : stride]
        for i, j in np.ndindex(size, size)
    ]
    patches, matrix = jnp.concatenate(taps, -1), kernel.reshape(-1, kernel.shape[3])
    return (patches.reshape(-1, len(matrix)) @ matrix).reshape(*patches.shape[:3], -1)


# The inner `jit`s let a network's many convolutions of one shape share a trace.
@functools.partial(jax.jit, static_argnums=(2, 3))
def _forward(x: jax.Array, kernel: jax.Array, stride: int, training: bool) -> jax.Array:
    plain = functools.partial(plain_convolution, stride=stride)

    @jax.named_scope("cpu_convolution")
    def on_cpu(x: jax.Array, kernel: jax.Array) -> jax.Array:
        if winograd.is_faster(x, kernel, stride, training):
            return winograd.convolution(x, kernel)
        return plain(x, kernel)

    return lax.platform_dependent(x, kernel, cpu=on_cpu, default=plain)


@functools.partial(jax.jit, static_argnums=0)
def _backward(
    stride: int, saved: tuple[jax.Array, jax.Array], cotangent: jax.Array
) -> tuple[jax.Array, ...]:
    def by_autodiff(x: jax.Array, kernel: jax.Array, dy: jax.Array) -> tuple[jax.Array, ...]:
        return jax.vjp(functools.partial(plain_convolution, stride=stride), x, kernel)[1](dy)

    # On a CPU, XLA has a fast kernel for NHWC convolutions only. Autodiff writes gradients in
    # other layouts, which run dozens of times slower inside a loop.
    @jax.named_scope("cpu_convolution")
    def on_cpu(x: jax.Array, kernel: jax.Array, dy: jax.Array) -> tuple[jax.Array, ...]:
        if winograd.is_faster(x, kernel, stride, training=True):
            turned = kernel[::-1, ::-1].swapaxes(2, 3)
            return winograd.convolution(dy, turned), winograd.kernel_gradient(x, dy)
        return _input_gradient(x, kernel, dy, stride), _kernel_gradient(x, kernel, dy, stride)

    return lax.platform_dependent(*saved, cotangent, cpu=on_cpu, default=by_autodiff)


_convolution = jax.custom_vjp(lambda x, kernel, stride: _forward(x, kernel, stride, False), (2,))
_convolution.defvjp(
    lambda x, kernel, stride: (_forward(x, kernel, stride, True), (x, kernel)), _backward
)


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
        dimension_numbers=_NHWC,
    )
    dx = dx.reshape(batch, height, width, stride, stride, -1).swapaxes(2, 3)
    return dx.reshape(batch, height * stride, width * stride, -1)[:, : x.shape[1], : x.shape[2]]


def _channels_first(x: jax.Array) -> jax.Array:
    """[N, H, W, C] to [C, H, W, N], by a product. XLA's transpose reads x once for each channel."""
    batch, height, width, channels = x.shape
    pixels = x.transpose(1, 2, 0, 3).reshape(-1, channels)
    identity = jnp.eye(channels, dtype=x.dtype)
    return jnp.inner(identity, pixels).reshape(channels, height, width, batch)


def _kernel_gradient(x: jax.Array, kernel: jax.Array, dy: jax.Array, stride: int) -> jax.Array:
    """Slides dy over x, with the images of the batch in the place of channels."""
    return lax.conv_general_dilated(
        _channels_first(x),
        dy.transpose(1, 2, 0, 3),
        (1, 1),
        _padding(x, kernel.shape[0], stride),
        rhs_dilation=(stride, stride),
        dimension_numbers=_NHWC,
    ).transpose(1, 2, 0, 3)
