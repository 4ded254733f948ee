"""What a network costs: parameters, multiply-adds and time on ideal hardware."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from fbjax.feedback.architecture import Architecture
from fbjax.feedback.network import State
from fbjax.layers.conv_norm import ConvNorm
from fbjax.layers.resize import Resize


def count_parameters(variables: Any) -> int:
    """The number of trained values."""
    return sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))


def variable_shapes(network: Any, image_size: int) -> Any:
    """The shapes of the network's variables, found without computing them."""
    return jax.eval_shape(network.init, jax.random.key(0), _one_image(image_size))


def _one_image(size: int) -> Any:
    return jax.ShapeDtypeStruct((1, size, size, 3), jnp.float32)


def count_macs(network: Any, image_size: int, iterations: int | None = None) -> list[int]:
    """Multiply-adds for one image up to the end of each iteration.

    Every convolution that runs is counted as a direct one, and so are dense layers and resizing.
    """
    costs: list[int] = []

    def tally(call: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
        result, layer = call(*args, **kwargs), context.module
        if context.method_name == "__call__" and isinstance(layer, ConvNorm | nn.Dense):
            costs[-1] += result.size * args[0].shape[-1] * getattr(layer, "size", 1) ** 2
        if context.method_name == "along" and isinstance(layer, Resize):
            costs[-1] += result.size * args[0].shape[args[1]]
        return result

    variables, shape = variable_shapes(network, image_size), network.architecture
    state: Any = State((_one_image(image_size),))
    count = iterations or shape.answers
    # In a feedback network, every iteration after the first at the last zoom costs the same.
    differing = len(shape.zooms) + 1 if shape.network == "feedback" else count
    for iteration in range(min(count, differing)):
        costs.append(0)
        step = functools.partial(network.apply, iteration=iteration, train=False, method="step")
        with nn.intercept_methods(tally):
            state, _ = jax.eval_shape(step, variables, state)
    return list(itertools.accumulate(costs + costs[-1:] * (count - len(costs))))


def graph_depths(architecture: Architecture) -> list[int]:
    """Section 3.6: iteration t = 1, 2, ... is ready after n + i (t - 1) layers' time.

    Here n is the physical depth, and i the layers in a module. Modules at different depths can
    run at once, each an iteration behind the one below.
    """
    if architecture.network != "feedback":
        return architecture.virtual_depths
    depth = len(architecture.layers)
    return [depth + architecture.stack * t for t in range(architecture.answers)]
