"""A user's own Flax module, checked against the step protocol."""

import dataclasses
import inspect
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from fbjax.errors import SettingsError, require
from fbjax.layers.batch_norm import Iteration
from fbjax.networks.cost import count_parameters
from fbjax.networks.protocol import Carry, Prediction, StepNetwork, variable_shapes

KIND = "custom"
_SIGNATURE = "(self, carry, images, iteration, train)"


def check_module(module: Any) -> None:
    """Refuses what cannot be a network, before any work is done."""
    require(
        isinstance(module, nn.Module),
        f"network must be an instance of a flax.linen.Module, not {module!r}.",
    )
    iterations = getattr(module, "iterations", None)
    require(
        isinstance(iterations, int) and iterations >= 1,
        f"The network needs an `iterations` attribute of 1 or more, and has {iterations}.",
    )
    try:
        inspect.signature(module).bind(None, None, 0, False)
    except TypeError:
        raise SettingsError(f"The network's __call__ must take {_SIGNATURE}.") from None


class CustomNetwork(StepNetwork):
    """Adds no variables and no level to their names. Its logits stand in for features."""

    module: nn.Module
    outputs: int

    def setup(self) -> None:
        nn.share_scope(self, self.module)

    @property
    def iterations(self) -> int:
        return self.module.iterations  # type: ignore[attr-defined]

    def step(
        self, carry: Carry, images: jax.Array, iteration: Iteration, train: bool
    ) -> tuple[Carry, Prediction]:
        result, count = self.module(carry, images, iteration, train), images.shape[0]  # type: ignore[operator]
        require(
            isinstance(result, tuple) and len(result) == 2 and hasattr(result[1], "shape"),
            "The network must return a pair: the carry, then an array of logits.",
        )
        carry, logits = result
        require(
            logits.shape == (count, self.outputs),
            f"At iteration {iteration}, the network gives logits of shape {list(logits.shape)}. "
            f"For {count} of the images and {self.outputs} classes, they must be "
            f"{[count, self.outputs]}.",
        )
        for path, leaf in jax.tree.leaves_with_path(carry):
            require(
                jnp.shape(leaf)[:1] == (count,),
                f"At iteration {iteration}, carry{jax.tree_util.keystr(path)} has shape "
                f"{list(jnp.shape(leaf))} for a batch of {count}. Its first axis must be the "
                "batch, so that images can stop early.",
            )
        logits = logits.astype(jnp.float32)
        return carry, Prediction(logits, logits)


def describe(module: nn.Module, outputs: int, image_size: int) -> dict[str, str]:
    """What tells one run's network from another: its size, and its numbers and strings."""
    shapes = variable_shapes(CustomNetwork(module, outputs), image_size)
    require("params" in shapes, "The network has no parameters to train.")
    names = {field.name for field in dataclasses.fields(module)} - {"parent", "name"}
    values = {name: getattr(module, name) for name in sorted(names | {"iterations"})}
    values["parameters"] = count_parameters(shapes)
    return {"network": KIND} | {
        f"network.{name}": str(value)
        for name, value in values.items()
        if all(isinstance(x, int | float | str) for x in jax.tree.leaves(value))
    }
