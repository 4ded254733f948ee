"""`MultiScaleNetwork`'s steps as ONNX graphs, from uint8 squares."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fbjax.deploy.builder import Graph
from fbjax.photos.backbones import familiarity, pointer
from fbjax.photos.backbones.adapter import COLLECTION
from fbjax.photos.backbones.family import BackboneConfig
from fbjax.photos.backbones.multiscale import BackbonePass, MultiScaleNetwork
from fbjax.photos.graphs.backbones import BY_KIND


class Backbone(NamedTuple):
    """One with its weights, any adapters of its network, and the `PixelFormat` of its images."""

    config: BackboneConfig
    params: Any
    adapters: Any
    pixels: Any

    @classmethod
    def of(cls, network: MultiScaleNetwork, variables: Any, pixels: Any, t: int) -> "Backbone":
        """That of a network's iteration t."""
        if first := network.config.first_at(t):
            return cls(first.backbone, variables["params"]["first"], {}, first.pixels(pixels))
        params, adapters = variables["params"]["backbone"], variables.get(COLLECTION, {})
        return cls(network.config.backbone, params, adapters, pixels)

    @property
    def port(self) -> tuple[type, list[int | str]]:
        """The type and the shape of its images."""
        return np.uint8, ["batch", self.pixels.size, self.pixels.size, 3]

    def embed(self, g: Graph, images: str, look: BackbonePass) -> tuple[str, str, str]:
        """The features, the cells and their `log_attention`."""
        x, params = _prepared(g, images, self.pixels, look.size), self.params
        if look.adapter:
            params = _with_adapter(params, self.adapters["backbone"], look.adapter.name)
        features, cells, attention = BY_KIND[self.config.KIND](g, self.config, params, x, look.size)
        return features, cells, g.Log(g.Add(attention, 1e-9))


def _with_adapter(params: Any, adapters: Mapping[str, Any], name: str) -> dict[str, Any]:
    if "kernel" in params:
        return {**params, "adapter": {k: np.asarray(x) for k, x in adapters[name].items()}}
    return {
        k: _with_adapter(x, adapters[k], name) if k in adapters else x for k, x in params.items()
    }


def _prepared(g: Graph, images: str, pixels: Any, size: int) -> str:
    """`PixelFormat.normalize` and `resize`. Runtimes multiply matrices faster than they resize."""
    side, start = pixels.side, pixels.margin
    x = g.Slice(images, [start] * 2, [start + side] * 2, [1, 2]) if side < pixels.size else images
    x = g.Reshape(g.to_float(x), [0, side, 3 * side])
    if size != side:
        identity = Image.fromarray(np.eye(side, dtype=np.float32))
        matrix = np.asarray(identity.resize((size, side), Image.Resampling.BICUBIC))
        x = g.Reshape(g.MatMul(matrix.T, x), [0, size, side, 3])
        x = g.MatMul(g.Reshape(g.Transpose(x, perm=[0, 1, 3, 2]), [0, 3 * size, side]), matrix)
        x = g.Transpose(g.Reshape(x, [0, size, 3, size]), perm=[0, 1, 3, 2])
    mean, deviation = (np.tile(np.float32(z), size) for z in (pixels.mean, pixels.deviation))
    x = g.Mul(g.Sub(g.Reshape(x, [0, size, 3 * size]), mean), 1 / deviation)
    return g.Reshape(x, [0, size, size, 3])


def _unit(g: Graph, features: str) -> str:
    return g.Div(features, g.Sqrt(g.Add(g.ReduceSumSquare(features, [1]), 1e-12)))


def _familiarity(g: Graph, features: str, known: familiarity.ReferenceFeatures) -> str:
    unit = _unit(g, features)
    nearest = (g.ReduceMax(g.Gemm(unit, g.rows_in_int8(x), transB=1), [1]) for x in known[:2])
    passed = g.Div(g.Sub(g.Add(*nearest), known.quantiles[:-1]), np.diff(known.quantiles))
    first = g.to_float(g.Greater(g.Slice(passed, [0], [1], [1]), 0.0))
    shares = g.Concat(first, g.Clip(passed, 0.0, 1.0), axis=1)
    return g.ReduceSum(g.Mul(shares, np.diff(familiarity.RATES, prepend=0)), [1], keepdims=0)


def _point(g: Graph, own: Any, cells: str, logs: str, side: int, shift: float) -> str:
    ends, inside, cost = pointer.candidates(side, shift)
    scores = g.Add(
        g.ReduceSum(g.Mul(cells, own["kernel"]), [2], keepdims=0), g.Mul(logs, own["sharpness"])
    )
    weights = g.Reshape(g.Softmax(scores, axis=1), [0, side, side])
    gains = g.MatMul(g.Transpose(g.MatMul(weights, inside.T), perm=[0, 2, 1]), inside.T)
    best = g.ArgMax(g.Flatten(g.Sub(gains, cost)), axis=1)
    columns, rows = (g.Gather(ends, x) for x in (g.Div(best, len(ends)), g.Mod(best, len(ends))))
    return g.Flatten(g.Transpose(g.Concat(columns, rows, axis=1), perm=[0, 2, 1]))


def step_graph(
    g: Graph, network: MultiScaleNetwork, variables: Any, pixels: Any, t: int, gives_images: bool
) -> Any:
    """Iteration t, from 0, with the inputs and outputs that `export_onnx` describes.

    Args:
      gives_images: Whether the next state begins with the images.
    """
    config, params = network.config, variables["params"]
    backbone = Backbone.of(network, variables, pixels, t)
    inputs: dict[str, Any] = {"iteration": (np.int32, [1])} if t and gives_images else {}
    inputs[images := "state_0" if t else "images"] = backbone.port

    def next_input(width: int) -> str:
        name = f"state_{sum(key.startswith('state') for key in inputs)}"
        inputs[name] = np.float32, ["batch", width]
        return name

    features, cells, logs = backbone.embed(g, images, config.look(t))
    head, scale = params[f"heads_{t}"], params["scales"][t]
    if config.joins(t):
        features = _unit(g, features)
    if config.joins(t) and t:
        earlier = next_input(len(head["kernel"]) - config.backbone.features)
        features = g.Concat(features, earlier, axis=1)
    logits = g.Gemm(features, g.table(scale * head["kernel"]), scale * head["bias"])
    if config.is_closer(t):
        next_input(4)  # The box, which has been cut out by now.
    if config.takes_logits(t):
        logits = g.Add(logits, g.Mul(next_input(network.classes), params["gates"][t]))

    state: list[tuple[str, type]] = []
    if gives_images and t + 1 < network.iterations:
        state.append((images, np.uint8))
    if config.is_closer(t + 1):
        side, shift = config.sizes[t] // config.backbone.stride, config.backbone.CELL_SHIFT
        state.append((_point(g, params["pointer"], cells, logs, side, shift), np.float32))
    if network.follows(t + 1):
        state.append((logits if config.takes_logits(t + 1) else features, np.float32))
    outputs: dict[str, Any] = {"probabilities": (g.Softmax(logits, axis=1), np.float32)}
    outputs |= {f"next_state_{index}": x for index, x in enumerate(state)}
    if config.knows_unknown:
        known = familiarity.ReferenceFeatures(**variables[familiarity.COLLECTION][config.name(t)])
        outputs["familiarity"] = _familiarity(g, features, known), np.float32
    return g.model(inputs, outputs)


def features_graph(backbone: Backbone, look: BackbonePass, maps: bool) -> Any:
    """From `images` to the features, and perhaps the cells and then their `log_attention`."""
    features, cells, logs = backbone.embed(g := Graph(), "images", look)
    outputs, side = {"features": (features, np.float32)}, look.size // backbone.config.stride
    if maps:
        joined = g.Concat(cells, g.Unsqueeze(logs, [2]), axis=2)
        outputs["maps"] = g.Reshape(joined, [0, side, side, -1]), np.float32
    return g.model({"images": backbone.port}, outputs)
