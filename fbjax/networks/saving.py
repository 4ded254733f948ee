"""A network in a saved model: its family, its settings and its variables, but never its code."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from fbjax import storage
from fbjax.errors import SettingsError, StorageError, require
from fbjax.networks import custom
from fbjax.networks.architecture import Architecture, family_config, ignored_settings
from fbjax.networks.building import NetworkSpec, build_network, to_spec
from fbjax.networks.families import CLASSIFIERS, Families
from fbjax.networks.pretrained.checkpoint import own_classifier
from fbjax.networks.pretrained.multiscale import MultiScaleConfig
from fbjax.networks.protocol import StepNetwork, Variables, predict, variable_shapes
from fbjax.settings import from_dict

_log = logging.getLogger(__name__)
_SAMPLE = "sample_logits"
_SAMPLE_TOLERANCE = 0.05  # Of the logits' range. Devices round differently, some in 16 bits.


def _sample_logits(network: StepNetwork, variables: Variables, size: int) -> np.ndarray:
    """The logits for one fixed image. Variables alone cannot show that code is the same."""
    image = np.random.RandomState(0).normal(size=(1, size, size, 3)).astype(np.float32)
    return np.asarray(jax.jit(functools.partial(predict, network))(variables, image).logits)


def pack_network(
    spec: NetworkSpec,
    network: StepNetwork,
    variables: Variables,
    image_size: int,
    families: Families = CLASSIFIERS,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What a model's manifest holds under 'network', and the arrays by name."""
    arrays = storage.flatten_by_name(variables)
    if isinstance(spec, MultiScaleConfig):
        return {"kind": spec.KIND, "config": spec.to_json()}, arrays
    if not isinstance(spec, Architecture):
        sample = {_SAMPLE: _sample_logits(network, variables, image_size)}
        return {"kind": custom.KIND, "iterations": network.iterations}, arrays | sample
    config, given, defaults = family_config(spec, families), vars(spec), vars(Architecture())
    # These change nothing, but a loaded model's `architecture` must equal the one it was given.
    ignored = {
        k: given[k] for k in ignored_settings(spec.network, families) if given[k] != defaults[k]
    }
    return {"kind": config.KIND, "config": dataclasses.asdict(config), "ignored": ignored}, arrays


class SavedNetwork(NamedTuple):
    """Undoes `pack_network`.

    Attributes:
      built_in: None for a user's own network.
      arrays: The variables, by their dotted names.
      sample_logits: [iterations, 1, classes], for a user's own network.
    """

    folder: Path
    families: Families
    built_in: Architecture | MultiScaleConfig | None
    arrays: Mapping[str, np.ndarray]
    sample_logits: np.ndarray | None = None

    @classmethod
    def read(
        cls, bundle: storage.Bundle, folder: Path, families: Families = CLASSIFIERS
    ) -> "SavedNetwork":
        """Takes all of the bundle's arrays for the network's."""
        description, arrays = bundle.description, dict(bundle.arrays)
        if "architecture" in description:  # Format 1 held every family's settings together.
            settings = description["architecture"]
        elif (saved := description["network"])["kind"] == custom.KIND:
            sample = arrays.pop(_SAMPLE)
            return cls(folder, families, None, arrays, sample)
        elif saved["kind"] == MultiScaleConfig.KIND:
            config = MultiScaleConfig.from_json(saved["config"])
            if source := saved.get("download"):  # A shipped model, too large to ship whole.
                arrays |= storage.flatten_by_name({"params": own_classifier(config, **source)})
            return cls(folder, families, config, arrays)
        else:
            choices = {family.config.KIND: name for name, family in families.items()}
            if saved["kind"] not in choices:
                raise StorageError(f"{folder} holds a {saved['kind']!r} network. Upgrade fbjax.")
            settings = {"network": choices[saved["kind"]], **saved["config"], **saved["ignored"]}
        return cls(folder, families, from_dict(Architecture, settings), arrays)

    def restore(
        self, module: nn.Module | None, outputs: int, image_size: int
    ) -> tuple[NetworkSpec, Variables]:
        """The network and its variables. `module` is what the user passed as `network=`."""
        spec = self.built_in if module is None else to_spec(module, outputs)
        if spec is None:
            raise SettingsError(
                f"{self.folder} was trained with a network of your own, and holds no code. "
                "Open it in Python, with fbjax.load(folder, network=...)."
            )
        require(
            self.built_in in (None, spec),
            f"{self.folder} holds a built-in network. Load it without `network`.",
        )
        if self.sample_logits is None:  # One checksum covers the settings and these, so they fit.
            return spec, traverse_util.unflatten_dict(dict(self.arrays), sep=".")

        network = build_network(spec, outputs, self.families)
        shapes = variable_shapes(network, image_size)
        self._require_fit(len(self.sample_logits), network.iterations, shapes)
        variables = storage.unflatten_like(shapes, self.arrays, self.folder)
        change = abs(_sample_logits(network, variables, image_size) - self.sample_logits).max()
        if not change <= _SAMPLE_TOLERANCE * np.ptp(self.sample_logits):
            _log.warning(
                "Warning: this network answers differently from the one saved in %s, though its "
                "variables fit. If its code has changed, the calibration no longer holds.",
                self.folder,
            )
        return spec, variables

    def _require_fit(self, saved_iterations: int, iterations: int, shapes: Variables) -> None:
        saved, given = (
            {"iterations": count} | {k: list(x.shape) for k, x in sorted(arrays.items())}
            for count, arrays in (
                (saved_iterations, self.arrays),
                (iterations, storage.flatten_by_name(shapes)),
            )
        )
        for name in saved | given:
            require(
                saved.get(name) == given.get(name),
                f"The network does not fit {self.folder}: {name} is {saved.get(name, 'absent')} "
                f"there, and {given.get(name, 'absent')} here. Pass the one that was trained.",
            )
