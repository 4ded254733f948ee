import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fbjax.networks.layers import winograd
from fbjax.networks.layers.convolution import fast_convolution, plain_convolution
from tests import plain_network

# Batch, height, width, channels in, channels out, kernel size, stride.
DIRECT = [
    (2, 8, 8, 3, 5, 3, 1),
    (2, 7, 5, 3, 4, 3, 2),
    (1, 8, 6, 2, 3, 3, 2),
    (2, 9, 8, 3, 4, 4, 2),
    (2, 5, 6, 3, 2, 2, 1),
    (1, 6, 7, 2, 2, 5, 2),
    (2, 1, 1, 2, 3, 3, 2),
    (2, 2, 2, 2, 3, 3, 1),
    (2, 3, 2, 2, 3, 4, 2),
    (2, 5, 7, 3, 4, 1, 2),
]
WINOGRAD = [(8, 8, 8, 96, 104, 3, 1), (32, 4, 4, 208, 64, 3, 1), (9, 12, 5, 96, 97, 3, 1)]
INFERENCE_WINOGRAD = [(8, 8, 8, 32, 33, 3, 1)]


@pytest.mark.parametrize("case", DIRECT + WINOGRAD + INFERENCE_WINOGRAD, ids=str)
def test_value_and_gradients_equal_the_plain_formula(case):
    batch, height, width, channels, features, size, stride = case
    random = np.random.default_rng(0)
    x = random.normal(size=(batch, height, width, channels)).astype(np.float32)
    kernel = random.normal(size=(size, size, channels, features)).astype(np.float32) / channels
    expected = plain_network.convolve(x.astype(float), kernel.astype(float), stride)
    dy = random.normal(size=expected.shape).astype(np.float32)
    assert winograd.is_faster(x, kernel, stride, training=True) == (case in WINOGRAD)
    assert winograd.is_faster(x, kernel, stride, training=False) == (case not in DIRECT)

    def with_gradients(function):
        y, backward = jax.vjp(lambda x, kernel: function(x, kernel, stride), x, kernel)
        return function(x, kernel, stride), y, *backward(dy)

    fast, direct = (
        jax.jit(with_gradients, static_argnums=0)(f) for f in (fast_convolution, plain_convolution)
    )
    for got, wanted in zip(fast, (expected, expected, *direct[2:]), strict=True):
        chex.assert_trees_all_close(got, wanted, atol=5e-5 * abs(wanted).max())


def test_bfloat16_stays_bfloat16():
    x, kernel = jnp.ones((8, 8, 8, 64), jnp.bfloat16), jnp.ones((3, 3, 64, 64), jnp.bfloat16)
    y = fast_convolution(x, kernel, 1)
    assert (y.dtype, y[0, 4, 4, 0], y[0, 0, 0, 0]) == (jnp.bfloat16, 9 * 64, 4 * 64)
