"""Starting a network from the variables of a saved one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fbjax import storage
from fbjax.errors import SettingsError, require
from fbjax.networks.architecture import Architecture, family_config
from fbjax.networks.building import NetworkSpec
from fbjax.networks.pretrained.multiscale import MultiScaleConfig
from fbjax.networks.protocol import Variables
from fbjax.networks.saving import SavedNetwork

# The settings that may differ from those of the saved network.
_FREE_TO_CHANGE = (
    *("iterations", "views", "zooms", "exits", "aux_heads"),
    *("precision", "convolution", "remat"),
)


def require_same_network(spec: NetworkSpec, parent: SavedNetwork, name: str) -> None:
    """Refuses settings under which the parent's variables would mean something else."""
    if isinstance(parent.built_in, MultiScaleConfig):
        raise SettingsError(
            f"{name} has a pretrained backbone, so init_from cannot take it. Train with --backbone."
        )
    if parent.built_in is None or not isinstance(spec, Architecture):
        remedy = "leave out `network`" if parent.built_in else "pass its `network` in Python"
        require(
            not (parent.built_in or isinstance(spec, Architecture)),
            f"To fine-tune {name}, {remedy}.",
        )
        return
    mine, theirs = vars(spec), vars(parent.built_in)
    names = ("network", *vars(family_config(parent.built_in)))
    differing = [k for k in names if mine[k] != theirs[k] and k not in _FREE_TO_CHANGE]
    require(
        not differing,
        f"To fine-tune {name}, keep its architecture: "
        + " ".join(f"--{k}={','.join(map(str, np.ravel(theirs[k])))}" for k in differing),
    )


def _dense_layers(arrays: Mapping[str, Any], outputs: int) -> set[str]:
    return {
        name.removesuffix(".kernel")
        for name, x in arrays.items()
        if name.endswith(".kernel") and x.shape[1:] == (outputs,)
    }


def inherit_variables(
    fresh: Variables, parent: SavedNetwork, classes: tuple[int, int] | None
) -> Variables:
    """`fresh`, with the parent's value for each variable that it has.

    Args:
      classes: If the classes have changed, how many there were and are. The variables that
        depend on them then start afresh.
    """
    arrays = storage.flatten_by_name(fresh)
    output_layers = set()
    if classes:
        output_layers = _dense_layers(parent.arrays, classes[0]) & _dense_layers(arrays, classes[1])
    for name, old in parent.arrays.items():
        if name not in arrays:
            # A built-in network may drop an auxiliary head. In a user's, this is other code.
            require(parent.built_in, f"The network lacks {name}, which {parent.folder} has.")
            continue
        shape = arrays[name].shape
        resized = {pair for pair in zip(old.shape, shape, strict=False) if pair[0] != pair[1]}
        if name.rpartition(".")[0] in output_layers or (classes and resized == {classes}):
            continue
        if parent.built_in and name.startswith("batch_stats."):
            old = np.take(old, range(shape[0]), 0, mode="clip")  # A row for each iteration.
        require(
            old.shape == shape,
            f"{name} is {list(old.shape)} in {parent.folder}, and {list(shape)} in the network.",
        )
        arrays[name] = old
    return storage.unflatten_like(fresh, arrays, parent.folder)
