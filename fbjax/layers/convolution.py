"""A 2-D convolution that picks its algorithm by back end, when the program is lowered."""

import functools

import chex
import jax
from jax import lax

from fbjax.layers import cpu_convolution
from fbjax.layers.direct_convolution import direct_convolution


def convolve(x: jax.Array, kernel: jax.Array, stride: int = 1) -> jax.Array:
    """Equals `direct_convolution` in value and gradient. Forward-mode autodiff is not supported.

    Args:
      x: [N, H, W, in].
      kernel: [k, k, in, out].
      stride: 1 or 2.

    Returns:
      [N, ceil(H / stride), ceil(W / stride), out].
    """
    chex.assert_rank([x, kernel], 4)
    chex.assert_shape(kernel, (kernel.shape[0], kernel.shape[0], x.shape[-1], None))
    if kernel.shape[0] == 1:
        x = x[:, ::stride, ::stride]
        return (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:3], -1)
    return _convolve(x, kernel, stride)


# The inner `jit`s let a network's many convolutions of one shape share a trace.
@functools.partial(jax.jit, static_argnums=(2, 3))
def _forward(x: jax.Array, kernel: jax.Array, stride: int, training: bool) -> jax.Array:
    return lax.platform_dependent(
        x,
        kernel,
        cpu=functools.partial(cpu_convolution.forward, stride=stride, training=training),
        default=functools.partial(direct_convolution, stride=stride),
    )


@functools.partial(jax.jit, static_argnums=0)
def _backward(
    stride: int, saved: tuple[jax.Array, jax.Array], cotangent: jax.Array
) -> tuple[jax.Array, jax.Array]:
    def by_autodiff(x: jax.Array, kernel: jax.Array, dy: jax.Array) -> tuple[jax.Array, ...]:
        return jax.vjp(functools.partial(direct_convolution, stride=stride), x, kernel)[1](dy)

    return lax.platform_dependent(
        *saved,
        cotangent,
        cpu=functools.partial(cpu_convolution.gradients, stride=stride),
        default=by_autodiff,
    )


_convolve = jax.custom_vjp(lambda x, kernel, stride: _forward(x, kernel, stride, False), (2,))
_convolve.defvjp(
    lambda x, kernel, stride: (_forward(x, kernel, stride, True), (x, kernel)), _backward
)
