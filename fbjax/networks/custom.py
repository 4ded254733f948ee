"""A user's own Flax module, checked against the step protocol."""

import dataclasses
import functools
import inspect
import logging
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict

from fbjax.errors import SettingsError, require
from fbjax.layers.batch_norm import Iteration
from fbjax.networks.architecture import build_network
from fbjax.networks.cost import count_parameters
from fbjax.networks.feedback.unrolled import FeedbackNetwork
from fbjax.networks.protocol import Carry, Prediction, StepNetwork, predict, variable_shapes

_log = logging.getLogger(__name__)
KIND = "custom"
_SIGNATURE = "(self, carry, images, iteration, train)"


def from_module(module: Any, outputs: int) -> StepNetwork:
    """Checks what was passed as `network=`. A `FeedbackNetwork` becomes the built-in network."""
    if type(module) is FeedbackNetwork:
        require(module.classes == outputs, f"The network needs classes={outputs}.")
        return build_network(module.architecture, outputs)
    require(
        isinstance(module, nn.Module),
        f"network must be an instance of a flax.linen.Module, not {module!r}.",
    )
    try:
        iterations = getattr(module, "iterations", None)
    except flax.errors.DescriptorAttributeError:
        raise SettingsError("The network's `iterations` must be known before `setup`.") from None
    require(
        isinstance(iterations, numbers.Integral) and int(iterations) >= 1,
        f"The network needs an `iterations` attribute of 1 or more, and has {iterations}.",
    )
    try:
        inspect.signature(module).bind(None, None, 0, False)
    except TypeError:
        raise SettingsError(f"The network's __call__ must take {_SIGNATURE}.") from None
    return CustomNetwork(module, outputs)


class CustomNetwork(StepNetwork):
    """Adds no variables and no level to their names. Its logits stand in for features."""

    wrapped_network: nn.Module  # Its name is taken in the shared scope, so it must be rare.
    outputs: int

    def setup(self) -> None:
        nn.share_scope(self, self.wrapped_network)

    @property
    def iterations(self) -> int:
        return int(self.wrapped_network.iterations)  # type: ignore[attr-defined]

    @property
    def description(self) -> dict[str, Any]:
        return {"kind": KIND, "iterations": self.iterations}

    def step(
        self, carry: Carry, images: jax.Array, iteration: Iteration, train: bool
    ) -> tuple[Carry, Prediction]:
        count = len(images)
        result = self.wrapped_network(carry, images, iteration, train)  # type: ignore[operator]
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


def _scalars(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Every number and string within a value. Other objects have no lasting text."""
    if isinstance(value, numbers.Number | str):
        yield name, str(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        flax_fields = ("parent", "name") if isinstance(value, nn.Module) else ()
        for field in dataclasses.fields(value):
            if field.name not in flax_fields:
                yield from _scalars(f"{name}.{field.name}", getattr(value, field.name))
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _scalars(f"{name}.{key}", item)


def describe(network: CustomNetwork, image_size: int) -> dict[str, str]:
    """Traces the network, to fail early, and returns what tells it from another run's."""
    shapes = variable_shapes(network, image_size)
    require("params" in shapes, "The network has no parameters to train.")
    images = jax.ShapeDtypeStruct((2, image_size, image_size, 3), jnp.float32)
    try:
        jax.eval_shape(functools.partial(predict, network), shapes, images)
    except flax.errors.InvalidRngError:
        raise SettingsError(
            "The network draws random numbers when `train` is False. Predictions must repeat, "
            "so give dropout `deterministic=not train`."
        ) from None
    for name, collection in shapes.items():
        if any(isinstance(x, tuple) for x in flatten_dict(collection).values()):
            _log.warning("Warning: training does not use what the network sows in %r.", name)
    return {
        "network": KIND,
        **dict(_scalars("network", network.wrapped_network)),
        "network.iterations": str(network.iterations),
        "network.parameters": str(count_parameters(shapes)),
    }
