"""Reading a `transformers` or `timm` checkpoint: JSON and safetensors, and never code."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors

from fbjax.photos.backbones.family import BackboneConfig
from fbjax.photos.backbones.hub import find_file
from fbjax.photos.backbones.multiscale import MultiScaleConfig, head_params
from fbjax.photos.backbones.preprocessing import Preprocessing, of_timm, of_transformers
from fbjax.photos.backbones.registry import FAMILIES
from fbjax.storage.arrays import flatten_by_name
from fbjax.storage.files import cause_of
from fbjax.system.errors import SettingsError, StorageError, require

_MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, ZeroDivisionError)


class Backbone(NamedTuple):
    """A pretrained network.

    Attributes:
      head: The `kernel` and `bias` from its features to its own classes, if it has any.
    """

    config: BackboneConfig
    params: dict[str, Any]
    head: dict[str, np.ndarray] | None


def _read_json(checkpoint: str, name: str, revision: str | None) -> dict[str, Any]:
    path = find_file(checkpoint, name, revision)
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise StorageError(f"Cannot read {path}: {cause_of(error)}.") from error


def _unsupported(checkpoint: str, cause: object) -> SettingsError:
    cause = f"it lacks {cause}" if isinstance(cause, KeyError) else cause
    supported = ", or ".join(family.CHECKPOINTS for family in FAMILIES.values())
    return SettingsError(f"{checkpoint} is not a supported backbone: {cause}. Use {supported}.")


def _describe(checkpoint: str, revision: str | None) -> tuple[type[BackboneConfig], dict[str, Any]]:
    """Its family and config.json. Any other model is refused before its weights are fetched."""
    description = _read_json(checkpoint, "config.json", revision)
    name, kind = description.get("architecture"), description.get("model_type")
    if name and description.get("model_args"):
        raise _unsupported(checkpoint, f"its model_args change timm's {name}")
    for family in FAMILIES.values():
        if family.reads(description):
            return family, description
    raise _unsupported(
        checkpoint, f"it is timm's {name}" if name else f"its model_type is {kind!r}"
    )


def read_preprocessing(checkpoint: str, revision: str | None = None) -> Preprocessing:
    """How the checkpoint's makers prepare an image. `checkpoint` is a folder or a hub name."""
    _, description = _describe(checkpoint, revision)
    try:
        if "architecture" in description:
            return of_timm(description["pretrained_cfg"])
        saved = _read_json(checkpoint, "preprocessor_config.json", revision)
        return of_transformers(saved, description["model_type"])
    except _MALFORMED as error:
        raise _unsupported(checkpoint, error) from error


def _read_tensors(checkpoint: str, revision: str | None) -> dict[str, np.ndarray]:
    path = find_file(checkpoint, "model.safetensors", revision)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return {name: file.get_tensor(name).astype(np.float32) for name in file.keys()}  # noqa: SIM118
    except (OSError, safetensors.SafetensorError) as error:
        raise StorageError(
            f"Cannot read {path.resolve()}: {cause_of(error)}. Download it again."
        ) from error


def read_backbone(checkpoint: str, revision: str | None = None) -> Backbone:
    """The checkpoint's network, in float32."""
    family, description = _describe(checkpoint, revision)
    tensors = _read_tensors(checkpoint, revision)
    try:
        config, params = family.convert(description, tensors)
        image = jax.ShapeDtypeStruct((1, config.stride, config.stride, 3), jnp.float32)
        shapes = jax.eval_shape(config.build().init, jax.random.key(0), image)["params"]
        wanted, found = (flatten_by_name(x) for x in (shapes, params))
        for name in wanted | found:
            fits = name in wanted and wanted[name].shape == found[name].shape
            require(fits, f"the weights of {name} do not fit its config.json")
    except _MALFORMED as error:
        raise _unsupported(checkpoint, error) from error
    if f"{(head := family.HEAD)}.weight" not in tensors:
        return Backbone(config, params, None)
    kernel = tensors[f"{head}.weight"].T  # A ViT's reads the class token alone, which comes first.
    kernel = np.pad(kernel, [(0, config.features - len(kernel)), (0, 0)])
    return Backbone(config, params, {"kernel": kernel, "bias": tensors[f"{head}.bias"]})


def own_classifiers(
    config: MultiScaleConfig, checkpoint: str, revision: str, first: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """The parameters of the backbones, with a checkpoint's own head at every look.

    Args:
      first: The `checkpoint` and `revision` of the first look, if that has its own.
    """

    def read(checkpoint: str, revision: str) -> tuple[dict[str, Any], tuple[Any, Any]]:
        _, params, head = read_backbone(checkpoint, revision)
        if head is None:
            raise _unsupported(checkpoint, "it has no classes of its own")
        return params, (head["kernel"], head["bias"])

    backbone, head = read(checkpoint, revision)
    params, heads = {"backbone": backbone}, [head] * len(config.sizes)
    if first:
        params["first"], heads[0] = read(**first)
    return params | head_params(heads)
