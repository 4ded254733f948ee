"""A user's own Flax module: checking it against the step protocol, and telling it from another."""

import dataclasses
import functools
import inspect
import logging
import numbers
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict

from fbjax.networks.cost import count_parameters
from fbjax.networks.feedback.network import FeedbackClassifier
from fbjax.networks.feedback.unrolled import FeedbackNetwork
from fbjax.networks.layers.batch_norm import Iteration
from fbjax.networks.protocol import Carry, StepNetwork, Variables, predict
from fbjax.storage.arrays import checksum
from fbjax.system.errors import SettingsError, require

_log = logging.getLogger(__name__)
KIND = "custom"
_SIGNATURE = "(self, carry, inputs, iteration, train)"
_SAMPLE_TOLERANCE = 0.05  # Of the outputs' range. Devices round differently, some in 16 bits.


def check_protocol(module: Any) -> None:
    """Refuses what is not a Flax module that takes one step."""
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


class _OwnSteps(StepNetwork):
    """Adds no variables, and no level to their names. Its last iteration repeats."""

    # These names are taken in the shared scope, so they must be rare.
    wrapped_network: nn.Module
    scans_later_steps: bool

    def setup(self) -> None:
        nn.share_scope(self, self.wrapped_network)

    @property
    def iterations(self) -> int:
        return int(self.wrapped_network.iterations)  # type: ignore[attr-defined]

    @property
    def repeats_from(self) -> int | None:
        return self.iterations if self.scans_later_steps else None

    def step(
        self, carry: Carry, inputs: Any, iteration: Iteration, train: bool
    ) -> tuple[Carry, Any]:
        last, looped = self.iterations - 1, not isinstance(iteration, int)
        iteration = last if looped else min(iteration, last)
        result = self.wrapped_network(carry, inputs, iteration, train)  # type: ignore[operator]
        require(
            isinstance(result, tuple) and len(result) == 2,
            "The network must return a pair: the carry, and then its outputs.",
        )
        count = len(jax.tree.leaves(inputs)[0])
        for path, leaf in jax.tree.leaves_with_path(result[1]):
            require(
                jnp.shape(leaf)[:1] == (count,),
                f"outputs{jax.tree_util.keystr(path)} has shape {list(jnp.shape(leaf))} for a "
                f"batch of {count}. Its first axis must be the batch.",
            )
        if looped:
            before, after = (jax.tree.map(jnp.shape, x) for x in (carry, result[0]))
            require(
                before == after,
                f"The network cannot run past its {self.iterations} iterations, because the last "
                f"one changes the shape of the carry, from {before} to {after}.",
            )
        return result


class _LogitsAlone(FeedbackClassifier):
    def step(self, carry: Any, images: jax.Array, iteration: Iteration, train: bool) -> Any:
        carry, prediction = super().step(carry, images, iteration, train)
        return carry, prediction.logits


def as_step_network(module: Any, for_training: bool = True) -> StepNetwork:
    """What `fbjax.train` was given. It takes the same variables.

    A user's layers are not scanned in training, where a CPU's convolutions would be far slower.
    """
    if isinstance(module, FeedbackNetwork):
        return module.steps(_LogitsAlone)
    check_protocol(module)
    return _OwnSteps(module, scans_later_steps=not for_training)


def _attributes(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Everything within a value that holds nothing else."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        flax_fields = ("parent", "name") if isinstance(value, nn.Module) else ()
        for field in dataclasses.fields(value):
            if field.name not in flax_fields:
                yield from _attributes(f"{name}.{field.name}", getattr(value, field.name))
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _attributes(f"{name}.{key}", item)
    else:
        yield name, value


def describe_objects(module: nn.Module) -> dict[str, str]:
    """Its attributes that are functions or types, by their names, and arrays, by a checksum."""
    found = {}
    for name, value in _attributes("network", module):
        if isinstance(value, np.ndarray | jax.Array):
            found[name] = checksum([value])
        elif hasattr(value, "__name__"):
            found[name] = value.__name__
    return found


def describe(
    module: nn.Module, network: StepNetwork, shapes: Variables, inputs: Any
) -> dict[str, str]:
    """Traces the network, to fail early, and returns what tells its module from another run's."""
    require("params" in shapes, "The network has no parameters to train.")
    try:
        jax.eval_shape(functools.partial(predict, network), shapes, inputs)
    except flax.errors.InvalidRngError:
        raise SettingsError(
            "The network draws random numbers when `train` is False. Predictions must repeat, "
            "so give dropout `deterministic=not train`."
        ) from None
    for name, collection in shapes.items():
        if any(isinstance(x, tuple) for x in flatten_dict(collection).values()):
            _log.warning("Warning: training does not use what the network sows in %r.", name)
    attributes = _attributes("network", module)
    return {
        "network": KIND,
        **{name: str(x) for name, x in attributes if isinstance(x, numbers.Number | str)},
        "network.iterations": str(network.iterations),
        "network.parameters": str(count_parameters(shapes)),
    }


def warn_if_changed(saved: Any, found: np.ndarray, folder: Path) -> None:
    """Compares the outputs for one fixed input with those that were saved."""
    tolerance = _SAMPLE_TOLERANCE * (np.ptp(saved) or abs(saved).max())
    if saved.shape != found.shape or not np.allclose(found, saved, 0, tolerance, equal_nan=True):
        _log.warning(
            "Warning: this network answers differently from the one saved in %s, though its "
            "variables fit. Its code may have changed, and then any calibration no longer holds.",
            folder,
        )
