"""ImageNet's ResNets (He et al., 2016), with their batch norms folded into the convolutions."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from fbjax.networks.layers.attention import product
from fbjax.photos.backbones.adapter import Adapter
from fbjax.photos.backbones.family import Embedding
from fbjax.system.settings import Settings

# timm's other ResNets have other stems, groups or pooling, which a name alone does not describe.
_ARCHITECTURES = re.compile(r"resnet\d+|wide_resnet\d+_2")
_EPSILON = 1e-5


@dataclasses.dataclass(frozen=True, kw_only=True)
class ResNetConfig(Settings):
    """A ResNet's dimensions, as a `BackboneConfig`. Each tuple has an entry for each stage.

    Attributes:
      bottlenecks: The width inside a block of three layers. Empty for blocks of two.
    """

    KIND, HEAD, CONVOLUTIONAL = "resnet", "fc", True
    CHECKPOINTS = "a ResNet in timm's format"
    CELL_SHIFT = 0.5  # A padded convolution with a stride is centred on its patch's first pixel.
    stride = 32

    stem_width: int
    blocks: tuple[int, ...]
    widths: tuple[int, ...]
    bottlenecks: tuple[int, ...] = ()

    @property
    def features(self) -> int:
        return self.widths[-1]

    channels = features

    def build(self) -> nn.Module:
        return ResNet(self)

    @staticmethod
    def reads(description: Mapping[str, Any]) -> bool:
        return bool(_ARCHITECTURES.fullmatch(str(description.get("architecture"))))

    @staticmethod
    def convert(description: Mapping[str, Any], tensors: Mapping[str, Any]) -> tuple[Any, dict]:
        return _from_timm(tensors)


class Conv(nn.Module):
    """A padded convolution with a bias. It multiplies in its kernel's type, and sums in float32."""

    features: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array, adapter: Adapter | None = None) -> jax.Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        centres = x[:, :: self.stride, :: self.stride]
        if self.size == 1:
            y = product(centres, kernel[0, 0])
        else:
            padding, layout = [(self.size // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
            y = jax.lax.conv_general_dilated(
                x.astype(kernel.dtype),
                kernel,
                (self.stride,) * 2,
                padding,
                dimension_numbers=layout,
                preferred_element_type=np.float32,
            )
        y += self.param("bias", nn.initializers.zeros, (self.features,))
        return y + adapter.correction(self, centres, self.features) if adapter else y


class _Block(nn.Module):
    width: int
    bottleneck: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array, adapter: Adapter | None) -> jax.Array:
        width, inner, stride = self.width, self.bottleneck, self.stride
        basic = [(width, 3, stride), (width, 3, 1)]
        layers = [(inner, 1, 1), (inner, 3, stride), (width, 1, 1)] if inner else basic
        y = x
        for number, layer in enumerate(layers, 1):
            y = Conv(*layer, name=f"conv{number}")(nn.relu(y) if number > 1 else y, adapter)
        if x.shape[-1] != width or stride > 1:
            x = Conv(width, 1, stride, name="shortcut")(x, adapter)
        return nn.relu(x + y)


class ResNet(nn.Module):
    """Its features are the mean of the last feature map, and its attention each cell's energy."""

    config: ResNetConfig

    @nn.compact
    def __call__(self, images: jax.Array, adapter: Adapter | None = None) -> Embedding:
        config = self.config
        x = nn.relu(Conv(config.stem_width, 7, 2, name="stem")(images, adapter))
        x = nn.max_pool(x, (3, 3), (2, 2), [(1, 1)] * 2)
        for stage, (blocks, width) in enumerate(zip(config.blocks, config.widths, strict=True)):
            inner = config.bottlenecks[stage] if config.bottlenecks else 0
            for index in range(blocks):
                stride = 2 if stage and not index else 1
                x = _Block(width, inner, stride, name=f"block{stage + 1}_{index}")(x, adapter)
        return Embedding(x.mean((1, 2)), x, energy_shares(x))


def energy_shares(cells: jax.Array) -> jax.Array:
    """[N, H, W], each cell's share of the squares of a map. It stands for a ConvNet's attention."""
    energy = (cells * cells).sum(-1) + 1e-12
    return energy / energy.sum((1, 2), keepdims=True)


def folded_convolution(tensors: Mapping[str, Any], name: str, norm: str) -> dict[str, np.ndarray]:
    """The parameters of a `Conv`, from a convolution of timm's and the batch norm after it."""
    scale = tensors[f"{norm}.weight"] / np.sqrt(tensors[f"{norm}.running_var"] + _EPSILON)
    return {
        "kernel": np.ascontiguousarray(tensors[f"{name}.weight"].transpose(2, 3, 1, 0) * scale),
        "bias": tensors[f"{norm}.bias"] - scale * tensors[f"{norm}.running_mean"],
    }


def _from_timm(tensors: Mapping[str, np.ndarray]) -> tuple[ResNetConfig, dict[str, Any]]:
    """The config and the parameters. timm's config.json gives a name, so shapes give the rest."""
    layers, stages = 3 if "layer1.0.conv3.weight" in tensors else 2, range(1, 5)

    def block(at: str) -> dict[str, Any]:
        found = {
            f"conv{i}": folded_convolution(tensors, f"{at}conv{i}", f"{at}bn{i}")
            for i in range(1, layers + 1)
        }
        if f"{at}downsample.0.weight" in tensors:
            found["shortcut"] = folded_convolution(
                tensors, f"{at}downsample.0", f"{at}downsample.1"
            )
        return found

    def widths(layer: int) -> tuple[int, ...]:
        return tuple(len(tensors[f"layer{s}.0.conv{layer}.weight"]) for s in stages)

    config = ResNetConfig(
        stem_width=len(tensors["conv1.weight"]),
        blocks=tuple(
            len({name.split(".")[1] for name in tensors if name.startswith(f"layer{s}.")})
            for s in stages
        ),
        widths=widths(layers),
        bottlenecks=widths(2) if layers == 3 else (),
    )
    blocks = {
        f"block{s}_{i}": block(f"layer{s}.{i}.")
        for s in stages
        for i in range(config.blocks[s - 1])
    }
    return config, {"stem": folded_convolution(tensors, "conv1", "bn1"), **blocks}
