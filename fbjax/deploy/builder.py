"""Writing an ONNX graph, with its layers in float32 or int8."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from fbjax.deploy.int8 import Ranges, quantise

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
        """A large constant outside the layers. An int8 export keeps it in 16 bits."""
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

    def _rounded(self, x: str, name: str, layer: Layer) -> tuple[str, Any, np.ndarray]:
        """A layer's input, kernel and bias, in the form that runtimes fuse into integer kernels."""
        kernel, bias = self._merged(layer)
        is_convolution = kernel.ndim == 4
        order = (3, 2, 0, 1) if is_convolution else (0, 1)
        if name:
            self.layer_inputs[name] = x, [0, 2, 3] if is_convolution else [0, 1]
        if not (name and self._ranges):
            return x, kernel.transpose(order), bias
        found = quantise(kernel, bias, self._ranges[name])
        x = self.Mul(x, found.gain.reshape(-1, 1, 1) if is_convolution else found.gain)
        x = x if is_convolution else self.Add(x, found.offset)
        x = self.DequantizeLinear(self.QuantizeLinear(x, 1.0, np.uint8(0)), 1.0, np.uint8(0))
        steps = found.kernel.transpose(order)
        if is_convolution and self._compact:  # ONNX Runtime would dequantise it at every call.
            return x, self.Mul(self.to_float(steps), found.scales.reshape(-1, 1, 1, 1)), found.bias
        return (
            x,
            self.DequantizeLinear(steps, found.scales, axis=int(not is_convolution)),
            found.bias,
        )

    def linear(self, x: str, layer: Layer, name: str = "") -> str:
        """For x [N, tokens, channels]. Without a name, it stays in float32."""
        rounded, kernel, bias = self._rounded(x, name, layer)
        y = self.Add(self.MatMul(rounded, kernel), bias)
        if (adapter := layer.get("adapter")) and self._compact:
            down, up = self.table(adapter["down"]), self.table(adapter["up"] / len(adapter["up"]))
            y = self.Add(y, self.Add(self.MatMul(self.MatMul(x, down), up), adapter["bias"]))
        return y

    def convolution(self, x: str, layer: Layer, stride: int, name: str = "") -> str:
        """For x [N, channels, H, W]. With a name, x may not be negative."""
        strides, pads = [stride] * 2, [len(layer["kernel"]) // 2] * 4
        y = self.Conv(*self._rounded(x, name, layer), strides=strides, pads=pads)
        if (adapter := layer.get("adapter")) and self._compact:
            down, up = (adapter[k].T[..., None, None] for k in ("down", "up"))
            low = self.Conv(x, self.table(down), strides=strides)
            y = self.Add(y, self.Conv(low, self.table(up / len(down)), adapter["bias"]))
        return y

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
        graph = helper.make_graph(self._nodes + last, "fbjax", *ports, self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
