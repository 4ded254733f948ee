"""What a network costs: parameters, and multiply-adds counted from its traced computation."""

import functools
import itertools
import logging
import math
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp

from fbjax.networks import image_network
from fbjax.networks.image_network import ImageNetwork
from fbjax.networks.protocol import Variables

_log = logging.getLogger(__name__)


def count_parameters(variables: Variables) -> int:
    """The number of trained values."""
    return sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))


def count_macs(
    network: ImageNetwork,
    image_size: int,
    iterations: int | None = None,
    variables: Variables | None = None,
) -> list[int]:
    """Multiply-adds for one image up to the end of each iteration.

    It counts convolutions and matrix products, which attention and resizing are made of too.
    `variables` only saves the time of finding their shapes.
    """
    variables = variables or image_network.variable_shapes(network, image_size)
    image = jax.ShapeDtypeStruct((1, image_size, image_size, 3), jnp.float32)
    carry, costs, count = None, [], iterations or network.iterations
    for iteration in range(min(count, image_network.distinct_steps(network))):
        step = functools.partial(image_network.predict_step, network, iteration=iteration)
        traced, (carry, *_) = jax.make_jaxpr(step, return_shape=True)(variables, carry, image)
        costs.append(_jaxpr_macs(traced.jaxpr))
    return list(itertools.accumulate(costs + costs[-1:] * (count - len(costs))))


def _jaxpr_macs(jaxpr: Any) -> int:
    return sum(map(_equation_macs, jaxpr.eqns))


def _equation_macs(equation: Any) -> int:
    name, params = equation.primitive.name, equation.params
    if name == "dot_general":
        (summed_axes, _), _ = params["dimension_numbers"]
        terms = math.prod(equation.invars[0].aval.shape[axis] for axis in summed_axes)
        return equation.outvars[0].aval.size * terms
    if name == "conv_general_dilated":
        kernel = equation.invars[1].aval
        terms = kernel.size // kernel.shape[params["dimension_numbers"].rhs_spec[0]]
        # A transposed convolution spreads its input out with zeros, which need no work.
        return equation.outvars[0].aval.size * terms // math.prod(params["lhs_dilation"])

    inner = [_jaxpr_macs(each) for each in jax.extend.core.jaxprs_in_params(params)]
    if name == "cond":  # The costliest branch. Of a fast convolution's, that is the plain form.
        return max(inner)
    if name == "while" and any(inner):
        _log.warning("Warning: a while loop has no fixed length, so its work is counted once.")
    return sum(inner) * (params["length"] if name == "scan" else 1)
