"""Writing an ONNX graph, with its layers in float32 or int8."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from fbjax.deploy.int8 import Quantised, Ranges, quantise

OPSET, IR_VERSION = 21, 10  # What the oldest ONNX Runtime that an export allows can read.
Layer = Mapping[str, Any]  # A kernel and a bias, and perhaps an adapter's weights as `adapter`.
Ports = Mapping[str, tuple[type, Sequence[int | str]]]


class Graph:
    """Each of ONNX's operators is a method, as `graph.Add(x, 1.0)`. A tensor is its name.

    Attributes:
      layer_inputs: By each layer's name, the tensor that int8 rounds and its axes but the channels.
    """

    def __init__(self, ranges: Ranges | None = None, compact: bool = False):
        """With `ranges` it is in int8. `compact` gives up speed, so that looks share weights."""
        self._ranges, self._compact = ranges, compact
        self._nodes, self._constants = list[Any](), list[Any]()
        self.layer_inputs = dict[str, tuple[str, list[int]]]()

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        if not kind[0].isupper():
            raise AttributeError(kind)
        return functools.partial(self._node, kind)

    def _node(self, kind: str, *inputs: Any, **attributes: Any) -> str | list[str]:
        names = [f"n{len(self._nodes)}_{i}" for i in range(attributes.get("num_outputs", 1))]
        self._nodes.append(helper.make_node(kind, [*map(self._name, inputs)], names, **attributes))
        return names if names[1:] else names[0]

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self._constants.append(numpy_helper.from_array(array, f"c{len(self._constants)}"))
        return self._constants[-1].name

    def to_float(self, x: Any) -> str:
        """As float32."""
        return self.Cast(x, to=TensorProto.FLOAT)

    def table(self, values: Any) -> Any:
        """A large constant that is not rounded to int8. An int8 export keeps it in 16 bits."""
        small = self._ranges and self._compact
        return self.to_float(np.float16(values)) if small else np.float32(values)

    def rows_in_int8(self, rows: np.ndarray) -> Any:
        """A matrix whose rows may be rounded, if the layers are."""
        if not self._ranges:
            return self.to_float(rows)
        scales = abs(np.float32(rows)).max(1, keepdims=True) / 127 + np.float32(1e-12)
        return self.Mul(self.to_float(np.round(rows / scales).astype(np.int8)), scales)

    def _merged(self, layer: Layer) -> tuple[np.ndarray, np.ndarray]:
        """The kernel and the bias, with any adapter added in."""
        kernel, bias = np.asarray(layer["kernel"]), np.asarray(layer["bias"])
        if (adapter := layer.get("adapter")) and not self._compact:
            kernel, bias = kernel.copy(), bias + adapter["bias"]
            centre = kernel[len(kernel) // 2, len(kernel) // 2] if kernel.ndim == 4 else kernel
            centre += adapter["down"] @ adapter["up"] / len(adapter["up"])
        return kernel, bias

    def _quantised(self, name: str, layer: Layer) -> Quantised | None:
        """None for a layer that stays in float32."""
        if not (name and self._ranges):
            return None
        return quantise(*self._merged(layer), self._ranges[name])

    def _rounded(self, x: str) -> str:
        """In the form that runtimes fuse into integer kernels."""
        return self.DequantizeLinear(self.QuantizeLinear(x, 1.0, np.uint8(0)), 1.0, np.uint8(0))

    def layer_norm(self, x: str, scale: Any, bias: Any, epsilon: float) -> str:
        """Over the last axis."""
        return self.LayerNormalization(x, scale, bias, epsilon=epsilon)

    def linear(self, x: str, layer: Layer, name: str = "", norm: Layer | None = None) -> str:
        """For x [N, tokens, channels]. Without a name, it stays in float32.

        Args:
          norm: The arguments of a `layer_norm` to apply first.
        """
        plain = self.layer_norm(x, **norm) if norm else x
        if name:
            self.layer_inputs[name] = plain, [0, 1]
        if not (found := self._quantised(name, layer)):
            kernel, bias = self._merged(layer)
            y = self.Add(self.MatMul(plain, self.table(kernel)), bias)
        else:
            if norm:  # It scales and shifts anyway, which spares two passes.
                bias = norm["bias"] * found.gain + found.offset
                x = self.layer_norm(x, norm["scale"] * found.gain, bias, norm["epsilon"])
            else:
                x = self.Add(self.Mul(x, found.gain), found.offset)
            kernel = self.DequantizeLinear(found.kernel, found.scales, axis=1)
            y = self.Add(self.MatMul(self._rounded(x), kernel), found.bias)
        if (adapter := layer.get("adapter")) and self._compact:
            down, up = self.table(adapter["down"]), self.table(adapter["up"] / len(adapter["up"]))
            y = self.Add(y, self.Add(self.MatMul(self.MatMul(plain, down), up), adapter["bias"]))
        return y

    def convolution(
        self, x: str, layer: Layer, stride: int = 1, name: str = "", groups: int = 1
    ) -> str:
        """For x [N, channels, H, W]. With a name, x may not be negative."""
        strides, pads = [stride] * 2, [len(layer["kernel"]) // 2] * 4
        if name:
            self.layer_inputs[name] = x, [0, 2, 3]
        if not (found := self._quantised(name, layer)):
            kernel, bias = self._merged(layer)
            inputs = x, self.table(kernel.transpose(3, 2, 0, 1)), bias
        else:
            steps = found.kernel.transpose(3, 2, 0, 1)
            if self._compact:  # ONNX Runtime would dequantise it at every call.
                kernel = self.Mul(self.to_float(steps), found.scales.reshape(-1, 1, 1, 1))
            else:
                kernel = self.DequantizeLinear(steps, found.scales, axis=0)
            inputs = self._rounded(self.Mul(x, found.gain.reshape(-1, 1, 1))), kernel, found.bias
        y = self.Conv(*inputs, strides=strides, pads=pads, group=groups)
        if (adapter := layer.get("adapter")) and self._compact:
            down, up = (adapter[k].T[..., None, None] for k in ("down", "up"))
            low = self.Conv(x, self.table(down), strides=strides)
            y = self.Add(y, self.Conv(low, self.table(up / len(down)), adapter["bias"]))
        return y

    def _needed(self, last: list[Any]) -> tuple[list[Any], list[Any]]:
        """The nodes and constants behind these. ONNX Runtime would run the others too."""
        nodes, wanted = list(last), {name for node in last for name in node.input}
        for node in reversed(self._nodes):
            if wanted.intersection(node.output):
                nodes.append(node)
                wanted.update(node.input)
        return nodes[::-1], [x for x in self._constants if x.name in wanted]

    def model(self, inputs: Ports, outputs: Mapping[str, tuple[str, type]]) -> Any:
        """The graph so far. `inputs` have types and shapes, and `outputs` a tensor and a type."""

        def port(name: str, kind: type, shape: Sequence[int | str] | None) -> Any:
            number = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
            return helper.make_tensor_value_info(name, number, shape)

        last = [helper.make_node("Identity", [x], [name]) for name, (x, _) in outputs.items()]
        ports = (
            [port(k, *x) for k, x in inputs.items()],
            [port(k, x, None) for k, (_, x) in outputs.items()],
        )
        nodes, constants = self._needed(last)
        graph = helper.make_graph(nodes, "fbjax", *ports, constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
