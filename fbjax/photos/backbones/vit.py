"""The Vision Transformer (Dosovitskiy et al., 2021) and DINOv2 (Oquab et al., 2023)."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fbjax.networks.layers.attention import attention, product
from fbjax.photos.backbones.adapter import Adapter
from fbjax.photos.backbones.family import Embedding
from fbjax.system.errors import require
from fbjax.system.settings import Settings


@dataclasses.dataclass(frozen=True, kw_only=True)
class ViTConfig(Settings):
    """A transformer's dimensions, as a `BackboneConfig`.

    Attributes:
      stride: The side of a patch, in pixels.
      grid: The side, in patches, of the position embedding.
      swiglu: Whether the MLP is gated, as in the largest DINOv2.
    """

    KIND, HEAD, CONVOLUTIONAL, CELL_SHIFT = "vit", "classifier", False, 0.0
    CHECKPOINTS = "a ViT or DINOv2 in transformers' format"

    width: int
    depth: int
    heads: int
    mlp_width: int
    stride: int
    grid: int
    epsilon: float
    swiglu: bool = False

    @property
    def features(self) -> int:
        return 2 * self.width

    @property
    def channels(self) -> int:
        return self.width

    def build(self) -> nn.Module:
        return ViT(self)

    @staticmethod
    def reads(description: Mapping[str, Any]) -> bool:
        kind = description.get("model_type")
        return kind in ("vit", "dinov2") and "architecture" not in description

    @staticmethod
    def convert(description: Mapping[str, Any], tensors: Mapping[str, Any]) -> tuple[Any, dict]:
        return _from_transformers(description, tensors)


def interpolation_matrix(old: int, new: int) -> np.ndarray:
    """PyTorch's bicubic resizing, as a matrix [new, old].

    The checkpoints expect it. `jax.image.resize` has another cubic, and other edges.
    """
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    d, a = abs(centres[:, None] - taps), -0.75
    weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))
    chosen = taps.clip(0, old - 1)[..., None] == np.arange(old)
    return (weights[..., None] * chosen).sum(1).astype(np.float32)


class _Linear(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: jax.Array, adapter: Adapter | None = None) -> jax.Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.features))
        y = product(x, kernel) + self.param("bias", nn.initializers.zeros, (self.features,))
        return y + adapter.correction(self, x, self.features) if adapter else y


class _Block(nn.Module):
    config: ViTConfig

    @nn.compact
    def __call__(
        self, x: jax.Array, tokens: int, adapter: Adapter | None
    ) -> tuple[jax.Array, jax.Array]:
        """x is [N * tokens, width], so that each dense layer is one plain matrix product.

        It also returns the queries, keys and values.
        """
        config = self.config

        def norm(name: str, x: jax.Array) -> jax.Array:
            return nn.LayerNorm(config.epsilon, use_fast_variance=False, name=name)(x)

        projection = _Linear(3 * config.width, name="qkv")
        qkv = projection(norm("norm1", x), adapter)
        qkv = qkv.astype(projection.get_variable("params", "kernel").dtype)
        qkv = qkv.reshape(-1, tokens, 3, config.heads, config.width // config.heads)
        attended = attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2]).reshape(x.shape)
        x += _Linear(config.width, name="out")(attended, adapter)

        hidden = _Linear(config.mlp_width * (1 + config.swiglu), name="mlp_in")(
            norm("norm2", x), adapter
        )
        if config.swiglu:
            gate, hidden = jnp.split(hidden, 2, axis=-1)
            hidden *= nn.silu(gate)
        else:
            hidden *= (1 + jax.lax.erf(hidden * 0.5**0.5)) / 2  # GELU. Flax's uses the slower erfc.
        return x + _Linear(config.width, name="mlp_out")(hidden, adapter), qkv


class ViT(nn.Module):
    """Its features are the class token, whose attention it gives, beside the mean patch token."""

    config: ViTConfig

    @nn.compact
    def __call__(self, images: jax.Array, adapter: Adapter | None = None) -> Embedding:
        config, count = self.config, len(images)
        width, stride, grid = config.width, config.stride, images.shape[1] // config.stride
        patches = images.reshape(count, grid, stride, grid, stride, 3).swapaxes(2, 3)
        x = _Linear(width, name="patches")(patches.reshape(count * grid**2, -1), adapter)

        positions = self.param("positions", nn.initializers.zeros, (config.grid,) * 2 + (width,))
        if grid != config.grid:
            matrix = interpolation_matrix(config.grid, grid)
            positions = jnp.einsum("ia,jb,abc->ijc", matrix, matrix, positions)
        token = self.param("class_token", nn.initializers.zeros, (width,))
        x = x.reshape(count, grid**2, width) + positions.reshape(-1, width)
        x = jnp.concatenate([jnp.broadcast_to(token, (count, 1, width)), x], axis=1)

        x = x.reshape(-1, width)
        for index in range(config.depth):
            x, qkv = _Block(config, name=f"block{index}")(x, 1 + grid**2, adapter)
        x = nn.LayerNorm(config.epsilon, use_fast_variance=False, name="norm")(x)
        x = x.reshape(count, -1, width)
        query, keys = qkv[:, :1, 0].astype(x.dtype), qkv[:, 1:, 1].astype(x.dtype)
        weights = jax.nn.softmax((query * keys).sum(-1) * query.shape[-1] ** -0.5, axis=1)
        return Embedding(
            jnp.concatenate([x[:, 0], x[:, 1:].mean(1)], axis=-1),
            x[:, 1:].reshape(count, grid, grid, width),
            weights.mean(-1).reshape(count, grid, grid),
        )


def _from_transformers(
    description: Mapping[str, Any], tensors: Mapping[str, np.ndarray]
) -> tuple[ViTConfig, dict[str, Any]]:
    """The config and the parameters, from a `vit` or `dinov2` checkpoint of `transformers`."""
    kind, swiglu = description["model_type"], description.get("use_swiglu_ffn", False)
    activation = description.get("hidden_act", "gelu")
    require(activation == "gelu", f"its activation is {activation}, and only gelu is supported")
    tensors = {name.removeprefix(f"{kind}."): x for name, x in tensors.items()}
    if kind == "vit":
        names = ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense")
    else:
        mlp = ("mlp.weights_in", "mlp.weights_out") if swiglu else ("mlp.fc1", "mlp.fc2")
        names = ("norm1", "norm2", *mlp)

    def norm(name: str) -> dict[str, np.ndarray]:
        return {"scale": tensors[f"{name}.weight"], "bias": tensors[f"{name}.bias"]}

    def linear(*parts: str, scale: Any = 1) -> dict[str, np.ndarray]:
        weights = [tensors[f"{name}.weight"] for name in parts]
        biases = [
            tensors.get(f"{name}.bias", np.zeros_like(weight[:, 0]))
            for name, weight in zip(parts, weights, strict=True)
        ]
        kernel = np.ascontiguousarray(np.concatenate(weights).T)
        return {"kernel": kernel * scale, "bias": np.concatenate(biases) * scale}

    def block(at: str) -> dict[str, Any]:
        # DINOv2's LayerScale is folded into the layer before it.
        first, second = (tensors.get(f"{at}layer_scale{i}.lambda1", 1) for i in (1, 2))
        return {
            "norm1": norm(at + names[0]),
            "qkv": linear(*(f"{at}attention.attention.{x}" for x in ("query", "key", "value"))),
            "out": linear(f"{at}attention.output.dense", scale=first),
            "norm2": norm(at + names[1]),
            "mlp_in": linear(at + names[2]),
            "mlp_out": linear(at + names[3], scale=second),
        }

    kernel = tensors["embeddings.patch_embeddings.projection.weight"]
    positions = tensors["embeddings.position_embeddings"][0]
    config = ViTConfig(
        width=description["hidden_size"],
        depth=description["num_hidden_layers"],
        heads=description["num_attention_heads"],
        mlp_width=tensors[f"encoder.layer.0.{names[3]}.weight"].shape[1],
        stride=kernel.shape[-1],
        grid=round((len(positions) - 1) ** 0.5),
        epsilon=description["layer_norm_eps"],
        swiglu=swiglu,
    )
    return config, {
        "patches": {
            "kernel": kernel.transpose(2, 3, 1, 0).reshape(-1, config.width),
            "bias": tensors["embeddings.patch_embeddings.projection.bias"],
        },
        "positions": positions[1:].reshape(config.grid, config.grid, -1),
        "class_token": tensors["embeddings.cls_token"][0, 0] + positions[0],
        **{f"block{i}": block(f"encoder.layer.{i}.") for i in range(config.depth)},
        "norm": norm("layernorm"),
    }
