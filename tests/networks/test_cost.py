from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

import fbjax
from fbjax.networks import cost
from fbjax.networks.architecture import build_network
from fbjax.networks.custom import from_module
from fbjax.networks.image_network import variable_shapes
from tests.presets import preset


def network_of(name, *flags):
    return build_network(preset(fbjax.ClassifierSettings, name, *flags).architecture, 100)


class OneStep(nn.Module):
    body: Callable
    iterations: int = 1

    @nn.compact
    def __call__(self, carry, images, iteration, train):
        return None, self.body(images).reshape(len(images), -1)[:, :2]


def square(x):
    return x @ jnp.ones((3, 3))


def tokens(images):
    return images.reshape(len(images), 64, 3)


# Each on an image of 8 x 8 x 3, with its count worked out from the layer's definition.
LAYERS = {
    "conv": (lambda x: nn.Conv(5, (3, 3), 2)(x), 4 * 4 * 5 * 9 * 3),
    "depthwise": (lambda x: nn.Conv(6, (3, 3), feature_group_count=3)(x), 64 * 6 * 9),
    "transposed": (lambda x: nn.ConvTranspose(5, (4, 4), (2, 2))(x), 64 * 3 * 16 * 5),
    "dense": (lambda x: nn.LayerNorm()(nn.Dense(7)(x)), 64 * 3 * 7),
    "attention": (
        lambda x: nn.MultiHeadAttention(2, qkv_features=8)(tokens(x)),
        4 * 64 * 3 * 8 + 2 * 64 * 64 * 8,
    ),
    "fused attention": (lambda x: jax.nn.dot_product_attention(x, x, x), 2 * 8 * 8 * 8 * 3),
    "lstm scan": (lambda x: nn.RNN(nn.LSTMCell(4))(tokens(x)), 64 * 4 * (3 + 4) * 4),
    "remat": (lambda x: nn.remat(nn.Dense)(7)(x), 64 * 3 * 7),
    "fixed loop": (lambda x: jax.lax.fori_loop(0, 5, lambda _, y: square(y), x), 5 * 64 * 9),
    "branch": (lambda x: jax.lax.cond(x.sum() > 0, jax.jit(square), jnp.tanh, x), 64 * 9),
}


@pytest.mark.parametrize(("body", "expected"), LAYERS.values(), ids=LAYERS)
def test_plain_layers_are_counted(body, expected):
    assert cost.count_macs(from_module(OneStep(body), 2), 8) == [expected]


def test_a_loop_of_unknown_length_is_not_counted_silently(caplog):
    network = OneStep(lambda x: jax.lax.while_loop(lambda y: y.sum() < 9, square, x))
    assert cost.count_macs(from_module(network, 2), 8) == [64 * 9]
    assert "counted once" in caplog.text


def test_a_resnet_costs_the_sum_of_its_layers():
    settings = fbjax.Architecture(network="resnet", widths=(32, 64), strides=(1, 2), depth=4)
    convolutions = 9 * (1024 * (3 * 16 + 16 * 32 + 32 * 32) + 256 * (32 * 64 + 64 * 64))
    assert cost.count_macs(build_network(settings, 10), 32) == [convolutions + 64 * 10]


@pytest.mark.parametrize("name", ["cifar_efficient", "cifar_fb16"])
def test_the_fast_convolution_counts_as_the_plain_one(name):
    fast, plain = (network_of(name, f"--convolution={form}") for form in ("fast", "plain"))
    assert cost.count_macs(fast, 64, 6) == cost.count_macs(plain, 64, 6)


def test_the_twelve_layer_model_has_the_size_of_the_authors():
    network = network_of("cifar_fb48")
    assert cost.count_parameters(variable_shapes(network, 32)) == pytest.approx(2e6, rel=0.03)
    assert cost.count_macs(network, 32)[-1] == pytest.approx(670e6, rel=0.01)
    assert network.depths["graph_depth"] == [12, 15, 18, 21]  # The paper's Table 3.
