"""Each family of backbones as ONNX, in the forms that runtimes have fused kernels for.

The Flax modules are the reference. Each function maps float32 [N, size, size, 3] to an `Embedding`
of tensors, whose cells and attention are flat: [N, cells, channels] and [N, cells].
"""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from fbjax.photos.backbones.family import BackboneConfig
from fbjax.photos.backbones.mobilenet import MobileNetConfig
from fbjax.photos.backbones.multiscale import MultiScaleConfig
from fbjax.photos.backbones.resnet import ResNetConfig
from fbjax.photos.backbones.vit import ViTConfig, interpolation_matrix

if TYPE_CHECKING:  # So that `has_graph` need not import ONNX.
    from fbjax.deploy.builder import Graph

_MOST_BYTES = 1.8e9  # Protobuf holds 2 GB.


def _vit(g: "Graph", config: ViTConfig, params: Any, x: str, size: int) -> tuple[str, str, str]:
    grid, stride, width, heads = size // config.stride, config.stride, config.width, config.heads
    tokens = 1 + grid**2

    def norm(own: Any) -> dict[str, Any]:
        return {**own, "epsilon": config.epsilon}

    def by_head(x: str, order: list[int]) -> str:
        return g.Transpose(g.Reshape(x, [0, tokens, heads, width // heads]), perm=order)

    x = g.Transpose(g.Reshape(x, [0, grid, stride, grid, 3 * stride]), perm=[0, 1, 3, 2, 4])
    x = g.linear(g.Reshape(x, [0, grid**2, 3 * stride**2]), params["patches"])
    matrix = interpolation_matrix(config.grid, grid)
    positions = np.einsum("ia,jb,abc->ijc", matrix, matrix, params["positions"], optimize=True)
    positions = np.vstack([params["class_token"], positions.reshape(-1, width)])
    x = g.Add(g.Pad(x, [0, 1, 0, 0, 0, 0]), g.table(positions))

    # The queries' scale goes into their layer, which spares a pass over the scores.
    scale = np.repeat(np.array([(width // heads) ** -0.5, 1, 1], np.float32), width)
    for index in range(config.depth):
        own = params[name := f"block{index}"]
        projection = _scaled(own["qkv"], scale)
        qkv = g.linear(x, projection, f"{name}.qkv", norm(own["norm1"]))
        query, key, value = g.Split(qkv, axis=-1, num_outputs=3)
        query, key = by_head(query, [0, 2, 1, 3]), by_head(key, [0, 2, 3, 1])
        attended = g.MatMul(g.Softmax(g.MatMul(query, key), axis=-1), by_head(value, [0, 2, 1, 3]))
        attended = g.Reshape(g.Transpose(attended, perm=[0, 2, 1, 3]), [0, tokens, width])
        x = g.Add(x, g.linear(attended, own["out"], f"{name}.out"))
        hidden = g.linear(x, own["mlp_in"], f"{name}.mlp_in", norm(own["norm2"]))
        if config.swiglu:
            gate, hidden = g.Split(hidden, axis=-1, num_outputs=2)
            hidden = g.Mul(hidden, g.Mul(gate, g.Sigmoid(gate)))
        else:
            hidden = g.Gelu(hidden)
        x = g.Add(x, g.linear(hidden, own["mlp_out"], f"{name}.mlp_out"))

    x = g.layer_norm(x, **norm(params["norm"]))
    token, cells = g.Slice(x, [0], [1], [1]), g.Slice(x, [1], [tokens], [1])
    features = g.Flatten(g.Concat(token, g.ReduceMean(cells, [1]), axis=-1))
    scores = g.MatMul(g.Slice(query, [0], [1], [2]), g.Slice(key, [1], [tokens], [3]))
    return features, cells, g.ReduceMean(g.Softmax(scores, axis=-1), [1, 2], keepdims=0)


def _scaled(layer: Any, scale: np.ndarray) -> dict[str, Any]:
    """The same layer, with its outputs scaled."""
    found = {"kernel": layer["kernel"] * scale, "bias": layer["bias"] * scale}
    if adapter := layer.get("adapter"):
        found["adapter"] = adapter | {k: adapter[k] * scale for k in ("up", "bias")}
    return found


def _resnet(
    g: "Graph", config: ResNetConfig, params: Any, x: str, size: int
) -> tuple[str, str, str]:
    x = g.Relu(g.convolution(g.Transpose(x, perm=[0, 3, 1, 2]), params["stem"], 2))
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate(config.blocks):
        for index in range(blocks):
            own, y = params[name := f"block{stage + 1}_{index}"], x
            stride = 2 if stage and not index else 1
            for number, step in enumerate([1, stride, 1] if config.bottlenecks else [stride, 1], 1):
                y = g.Relu(y) if number > 1 else y
                y = g.convolution(y, own[f"conv{number}"], step, f"{name}.conv{number}")
            if "shortcut" in own:
                x = g.convolution(x, own["shortcut"], stride, f"{name}.shortcut")
            x = g.Relu(g.Add(x, y))
    return g.ReduceMean(x, [2, 3], keepdims=0), *_cells_and_energy(g, x, size // config.stride)


def _cells_and_energy(g: "Graph", x: str, side: int) -> tuple[str, str]:
    cells = g.Transpose(g.Reshape(x, [0, 0, side**2]), perm=[0, 2, 1])
    energy = g.Add(g.ReduceSumSquare(cells, [2], keepdims=0), 1e-12)
    return cells, g.Div(energy, g.ReduceSum(energy, [1]))


def _mobilenet(
    g: "Graph", config: MobileNetConfig, params: Any, x: str, size: int
) -> tuple[str, str, str]:
    """No layer has a name, so none is ever rounded to int8."""
    x = g.HardSwish(g.convolution(g.Transpose(x, perm=[0, 3, 1, 2]), params["stem"], 2))
    width = config.stem_width
    for index, block in enumerate(config.blocks()):
        own, y = params[f"block{index}"], x
        activation = g.Relu if block.relu else g.HardSwish
        if "expand" in own:
            y = activation(g.convolution(y, own["expand"]))
        y = activation(g.convolution(y, own["depthwise"], block.stride, groups=block.expanded))
        if block.squeezed:
            squeezed = g.Relu(g.convolution(g.GlobalAveragePool(y), own["squeeze"]))
            y = g.Mul(y, g.HardSigmoid(g.convolution(squeezed, own["excite"]), alpha=1 / 6))
        y = g.convolution(y, own["project"])
        x = g.Add(x, y) if block.stride == 1 and block.width == width else y
        width = block.width
    x = g.HardSwish(g.convolution(x, params["cells"]))
    features = g.Flatten(g.HardSwish(g.convolution(g.GlobalAveragePool(x), params["hidden"])))
    return features, *_cells_and_energy(g, x, size // config.stride)


BY_KIND: dict[str, Any] = {
    ViTConfig.KIND: _vit,
    ResNetConfig.KIND: _resnet,
    MobileNetConfig.KIND: _mobilenet,
}


def has_int8(config: BackboneConfig) -> bool:
    """Whether its graph has layers to round."""
    return config.KIND in (ViTConfig.KIND, ResNetConfig.KIND)


def has_graph(config: BackboneConfig, params: Any) -> bool:
    """Whether its family is written here, and it fits in a graph. Any other runs in JAX."""
    return config.KIND in BY_KIND and sum(x.nbytes for x in jax.tree.leaves(params)) < _MOST_BYTES


def has_graphs(config: MultiScaleConfig, variables: Any) -> bool:
    """`has_graph`, for each of a model's backbones."""
    return all(has_graph(config.backbone_at(t), variables) for t in range(len(config.sizes)))
