"""A network in a saved model: its family, its settings and its variables, but never its code."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from fbjax.networks import custom
from fbjax.networks.architecture import Architecture, build_network
from fbjax.networks.image_network import ImageNetwork, variable_shapes
from fbjax.networks.own_network import warn_if_changed
from fbjax.networks.protocol import Variables, predict
from fbjax.networks.registry import CLASSIFIER, families
from fbjax.storage.arrays import flatten_by_name, unflatten_like
from fbjax.storage.bundles import Bundle
from fbjax.system.errors import StorageError, require
from fbjax.system.settings import from_dict

_SAMPLE = "sample_logits"
_NOT_VARIABLES = (_SAMPLE, "outcomes.", "trained_on.")


def _sample_logits(network: ImageNetwork, variables: Variables, size: int) -> np.ndarray:
    """The logits for one fixed image. Variables alone cannot show that code is the same."""
    image = np.random.RandomState(0).normal(size=(1, size, size, 3)).astype(np.float32)
    return np.asarray(jax.jit(functools.partial(predict, network))(variables, image).logits)


def pack_network(network: ImageNetwork, variables: Variables, pixels: Any) -> Bundle:
    """A network's share of a saved model. `pixels` is its `PixelFormat`."""
    arrays = flatten_by_name(variables)
    if network.description["kind"] == custom.KIND:
        arrays[_SAMPLE] = _sample_logits(network, variables, pixels.side)
    return Bundle({"network": network.description, "pixels": dataclasses.asdict(pixels)}, arrays)


def saved_variables(bundle: Bundle) -> dict[str, np.ndarray]:
    """A saved model's variables, by their dotted names."""
    return {name: x for name, x in bundle.arrays.items() if not name.startswith(_NOT_VARIABLES)}


def unpack_network(
    bundle: Bundle, folder: Path, outputs: int, module: nn.Module | None, role: str = CLASSIFIER
) -> tuple[ImageNetwork, Variables]:
    """Undoes `pack_network`. `module` is what the user passed as `network=`."""
    saved, arrays = bundle.description["network"], saved_variables(bundle)
    if saved["kind"] == custom.KIND:
        return _unpack_custom(bundle, folder, outputs, module)
    if saved["kind"] not in families(role):
        raise StorageError(f"{folder} holds a {saved['kind']!r} network. Upgrade fbjax.")
    network = build_network(from_dict(Architecture, saved["config"]), outputs, role)
    require(
        module is None or custom.from_module(module, outputs).identity == network.identity,
        f"{folder} holds a built-in network. Load it without `network`.",
    )
    return network, traverse_util.unflatten_dict(arrays, sep=".")  # One checksum covers both.


def _unpack_custom(
    bundle: Bundle, folder: Path, outputs: int, module: nn.Module | None
) -> tuple[ImageNetwork, Variables]:
    require(
        module is not None,
        f"{folder} was trained with a network of your own, and holds no code. "
        "Open it in Python, with fbjax.load(folder, network=...).",
    )
    network, pixels = custom.from_module(module, outputs), bundle.description["pixels"]
    side, sample = pixels["window"] or pixels["size"], bundle.arrays[_SAMPLE]
    shapes, arrays = variable_shapes(network, side), saved_variables(bundle)
    saved, given = (
        {"iterations": count} | {name: list(x.shape) for name, x in sorted(named.items())}
        for count, named in ((len(sample), arrays), (network.iterations, flatten_by_name(shapes)))
    )
    for name in saved | given:
        require(
            saved.get(name) == given.get(name),
            f"The network does not fit {folder}: {name} is {saved.get(name, 'absent')} "
            f"there, and {given.get(name, 'absent')} here. Pass the one that was trained.",
        )
    variables = unflatten_like(shapes, arrays, folder)
    warn_if_changed(sample, _sample_logits(network, variables, side), folder)
    return network, variables
