"""MobileNetV3-Large (Howard et al., 2019), with its batch norms folded into the convolutions."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fbjax.photos.backbones.family import Embedding
from fbjax.photos.backbones.resnet import Conv, energy_shares, folded_convolution
from fbjax.system.settings import Settings

_STAGE_STRIDES = (1, 2, 2, 2, 1, 2)
_RELU_STAGES = 3  # The later ones use hard swish.


class Block(NamedTuple):
    """An inverted residual block: it expands, filters each channel, and projects.

    Attributes:
      expanded: The width inside it. If that is its input's, it has no layer to expand.
      squeezed: The width inside its squeeze-and-excitation, or 0 for none.
    """

    expanded: int
    kernel: int
    squeezed: int
    width: int
    stride: int
    relu: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class MobileNetConfig(Settings):
    """A MobileNet's dimensions, as a `BackboneConfig`. Each tuple has an entry for each block."""

    KIND, HEAD, CONVOLUTIONAL = "mobilenet", "classifier", True
    CHECKPOINTS = "a MobileNetV3-Large in timm's format"
    CELL_SHIFT = 0.5
    stride = 32

    stem_width: int
    stages: tuple[int, ...]
    expanded: tuple[int, ...]
    kernels: tuple[int, ...]
    squeezed: tuple[int, ...]
    widths: tuple[int, ...]
    channels: int
    features: int

    def blocks(self) -> Iterator[Block]:
        """In order. Only the first of a stage has a stride."""
        shapes = zip(self.expanded, self.kernels, self.squeezed, self.widths, strict=True)
        for index, (stage, shape) in enumerate(zip(self.stages, shapes, strict=True)):
            stride = _STAGE_STRIDES[stage] if index == self.stages.index(stage) else 1
            yield Block(*shape, stride, relu=stage < _RELU_STAGES)

    def build(self) -> nn.Module:
        return MobileNet(self)

    @staticmethod
    def reads(description: Mapping[str, Any]) -> bool:
        return description.get("architecture") == "mobilenetv3_large_100"

    @staticmethod
    def convert(description: Mapping[str, Any], tensors: Mapping[str, Any]) -> tuple[Any, dict]:
        return _from_timm(tensors)


class _Depthwise(nn.Module):
    size: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        channels, size, stride = x.shape[-1], self.size, self.stride
        kernel = self.param("kernel", nn.initializers.he_normal(), (size, size, 1, channels))
        bias = self.param("bias", nn.initializers.zeros, (channels,))

        def convolution(x: jax.Array, kernel: jax.Array) -> jax.Array:
            padding, layout = [(size // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
            return jax.lax.conv_general_dilated(
                x, kernel, (stride,) * 2, padding, None, None, layout, channels
            )

        def shifted_sum(x: jax.Array, kernel: jax.Array) -> jax.Array:
            """XLA has no fast grouped convolution for a CPU."""
            height, width = x.shape[1:3]
            x = jnp.pad(x, [(0, 0), *[(size // 2,) * 2] * 2, (0, 0)])
            taps = itertools.product(range(size), repeat=2)
            return sum(
                x[:, i : i + height : stride, j : j + width : stride] * kernel[i, j]
                for i, j in taps
            )  # type: ignore[return-value]

        operands = x, kernel.astype(x.dtype)
        return jax.lax.platform_dependent(*operands, cpu=shifted_sum, default=convolution) + bias


class _Block(nn.Module):
    block: Block

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        block, y = self.block, x
        activation = nn.relu if block.relu else nn.hard_swish
        if block.expanded != x.shape[-1]:
            y = activation(Conv(block.expanded, 1, name="expand")(y))
        y = activation(_Depthwise(block.kernel, block.stride, name="depthwise")(y))
        if block.squeezed:
            squeezed = Conv(block.squeezed, 1, name="squeeze")(y.mean((1, 2), keepdims=True))
            y *= nn.hard_sigmoid(Conv(block.expanded, 1, name="excite")(nn.relu(squeezed)))
        y = Conv(block.width, 1, name="project")(y)
        return x + y if block.stride == 1 and block.width == x.shape[-1] else y


class MobileNet(nn.Module):
    """Its features are what its classifier reads, and its attention each cell's energy."""

    config: MobileNetConfig

    @nn.compact
    def __call__(self, images: jax.Array, adapter: None = None) -> Embedding:
        config = self.config
        x = nn.hard_swish(Conv(config.stem_width, 3, 2, name="stem")(images))
        for index, block in enumerate(config.blocks()):
            x = _Block(block, name=f"block{index}")(x)
        cells = nn.hard_swish(Conv(config.channels, 1, name="cells")(x))
        hidden = Conv(config.features, 1, name="hidden")(cells.mean((1, 2), keepdims=True))
        return Embedding(nn.hard_swish(hidden[:, 0, 0]), cells, energy_shares(cells))


def _from_timm(tensors: Mapping[str, np.ndarray]) -> tuple[MobileNetConfig, dict[str, Any]]:
    def with_bias(name: str) -> dict[str, np.ndarray]:
        kernel = np.ascontiguousarray(tensors[f"{name}.weight"].transpose(2, 3, 1, 0))
        return {"kernel": kernel, "bias": tensors[f"{name}.bias"]}

    def block(at: str) -> dict[str, Any]:
        layers = {"depthwise": "conv_dw", "project": "conv_pw"}
        if f"{at}conv_pwl.weight" in tensors:
            layers = {"expand": "conv_pw", "depthwise": "conv_dw", "project": "conv_pwl"}
        found = {
            ours: folded_convolution(tensors, at + theirs, f"{at}bn{number}")
            for number, (ours, theirs) in enumerate(layers.items(), 1)
        }
        if f"{at}se.conv_reduce.weight" in tensors:
            found["squeeze"] = with_bias(f"{at}se.conv_reduce")
            found["excite"] = with_bias(f"{at}se.conv_expand")
        return found

    depthwise = (name.split(".") for name in tensors if name.endswith("conv_dw.weight"))
    places = sorted((int(stage), int(index)) for _, stage, index, *_ in depthwise)
    blocks = [block(f"blocks.{stage}.{index}.") for stage, index in places]
    last = f"blocks.{len(_STAGE_STRIDES)}.0."
    params = {
        "stem": folded_convolution(tensors, "conv_stem", "bn1"),
        **{f"block{index}": x for index, x in enumerate(blocks)},
        "cells": folded_convolution(tensors, f"{last}conv", f"{last}bn1"),
        "hidden": with_bias("conv_head"),
    }

    def widths(layer: str) -> tuple[int, ...]:
        return tuple(len(x[layer]["bias"]) if layer in x else 0 for x in blocks)

    config = MobileNetConfig(
        stem_width=len(params["stem"]["bias"]),
        stages=tuple(stage for stage, _ in places),
        expanded=widths("depthwise"),
        kernels=tuple(len(x["depthwise"]["kernel"]) for x in blocks),
        squeezed=widths("squeeze"),
        widths=widths("project"),
        channels=len(params["cells"]["bias"]),
        features=len(params["hidden"]["bias"]),
    )
    return config, params
