import math

import flax.linen as nn
import jax
import jax.extend
import numpy as np
import pytest

import fbjax
from fbjax.feedback import cost
from fbjax.feedback.baselines import build_network
from fbjax.layers.direct_convolution import direct_convolution
from tests.presets import preset


def network_of(name, *flags):
    return build_network(preset(fbjax.ClassifierSettings, name, *flags).architecture, 100)


def traced_macs(jaxpr):
    total = 0
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name in ("conv_general_dilated", "dot_general"):
            weights = equation.invars[1].aval.shape
            total += equation.outvars[0].aval.size * math.prod(weights[:-1])
        inner = sum(map(traced_macs, jax.extend.core.jaxprs_in_params(equation.params)))
        total += inner * (equation.params["length"] if name == "scan" else 1)
    return total


@pytest.mark.parametrize(
    "arguments",
    [("cifar_efficient",), ("cifar_fb16",), ("cifar_quick", "--network=resnet")],
    ids=str,
)
def test_multiply_adds_equal_those_of_the_traced_program(arguments):
    def directly(call, args, kwargs, context):
        if context.method_name == "convolve":
            return direct_convolution(*args, context.module.stride)
        return call(*args, **kwargs)

    network, image = network_of(*arguments), np.zeros((1, 32, 32, 3), np.float32)
    macs, shapes = cost.count_macs(network, 32), cost.variable_shapes(network, 32)
    for count in {1, len(macs)}:
        with nn.intercept_methods(directly):
            traced = jax.make_jaxpr(lambda v, n=count: network.apply(v, image, iterations=n))(
                shapes
            )
        assert traced_macs(traced.jaxpr) == macs[count - 1]


def test_the_twelve_layer_model_has_the_size_of_the_authors():
    network = network_of("cifar_fb48")
    assert cost.count_parameters(cost.variable_shapes(network, 32)) == pytest.approx(2e6, rel=0.03)
    assert cost.count_macs(network, 32)[-1] == pytest.approx(670e6, rel=0.01)
    assert cost.graph_depths(network.architecture) == [12, 15, 18, 21]  # The paper's Table 3.
