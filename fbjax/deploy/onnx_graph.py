"""A JAX function of one image as an ONNX graph for any batch size.

Left to itself, jax2onnx traces with a symbolic batch size and its own versions of JAX's and Flax's
functions, on which `len(images)`, pooling and resizing fail. So JAX traces one image first, and
jax2onnx is shown those primitives, mapped over a batch.
"""

import contextlib
import functools
import hashlib
import itertools
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import core
from onnx import TensorProto, helper
from onnx.external_data_helper import set_external_data

from fbjax.deploy.builder import IR_VERSION, OPSET
from fbjax.deploy.onnx_runtime import open_graph
from fbjax.storage.files import cause_of
from fbjax.system.errors import FbjaxError

# Primitives that only wrap a computation, for the sake of compiling or of gradients.
_WRAPPERS = ("jit", "remat2", "custom_jvp_call", "custom_vjp_call")
_REMEDY = "Keep the network to float32 and to common operations."
_LEAST_BYTES = 128  # ONNX Runtime reads a few small arrays before it opens the weights.
_TOLERANCE = 1e-3  # Of an output's largest value.


def _pad(x: jax.Array, value: jax.Array, padding: Sequence[Sequence[int]]) -> jax.Array:
    """By concatenation. jax2onnx's own form needs a fixed batch size."""
    for axis, widths in enumerate(padding):
        before, after = (
            [lax.full((*x.shape[:axis], width, *x.shape[axis + 1 :]), value)] if width else []
            for width in widths[:2]
        )
        x = lax.concatenate([*before, x, *after], axis)
    return x


def _max_pool(x: jax.Array, shape: Sequence[int], params: Mapping[str, Any]) -> jax.Array:
    """The largest of shifted slices. jax2onnx's own form has more axes than ONNX Runtime takes."""
    x = _pad(x, lax.full((), -np.inf, x.dtype), params["padding"])
    strides, slices = np.array(params["window_strides"]), []
    for offset in itertools.product(*map(range, params["window_dimensions"])):
        start = np.multiply(offset, params["window_dilation"])
        stop = start + (np.array(shape) - 1) * strides + 1
        slices.append(lax.slice(x, start.tolist(), stop.tolist(), strides.tolist()))
    return functools.reduce(lax.max, slices)


def _replay(traced: Any, *arguments: Any) -> list[Any]:
    """Applies each primitive of a jaxpr. What depends on the weights alone is computed now."""
    jaxpr, constants = getattr(traced, "jaxpr", traced), getattr(traced, "consts", ())
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [x.val if isinstance(x, core.Literal) else values[x] for x in variables]

    for equation in jaxpr.eqns:
        primitive, params, inputs = equation.primitive, equation.params, read(equation.invars)
        if primitive.name in _WRAPPERS:
            outputs = _replay(params.get("jaxpr") or params["call_jaxpr"], *inputs)
        elif primitive.name == "reduce_window_max":
            outputs = [_max_pool(inputs[0], equation.outvars[0].aval.shape, params)]
        elif primitive.name == "pad" and all(
            min(before, after) >= 0 and not between
            for before, after, between in params["padding_config"]
        ):
            outputs = [_pad(inputs[0], inputs[1], params["padding_config"])]
        else:
            constant = not any(isinstance(x, jax.core.Tracer) for x in inputs)
            with jax.ensure_compile_time_eval() if constant else contextlib.nullcontext():
                outputs = primitive.bind(*inputs, **params)
            outputs = outputs if primitive.multiple_results else [outputs]
        values.update(zip(equation.outvars, outputs, strict=True))
    return read(jaxpr.outvars)


def _convert(function: Callable, inputs: Mapping[str, Any], unbatched: Collection[str]) -> Any:
    from jax2onnx import to_onnx

    traced = jax.make_jaxpr(function)(*inputs.values())
    axes = tuple(None if name in unbatched else 0 for name in inputs)

    def one_image(*arrays: jax.Array) -> list[jax.Array]:
        whole = (x if axis is None else x[None] for x, axis in zip(arrays, axes, strict=True))
        return [lax.squeeze(x, [0]) for x in _replay(traced, *whole)]

    shapes = [
        jax.ShapeDtypeStruct(x.shape if name in unbatched else ("batch", *x.shape[1:]), x.dtype)
        for name, x in inputs.items()
    ]
    log = logging.getLogger("onnx_ir")  # It warns of every untyped shape.
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        return to_onnx(jax.vmap(one_image, axes), shapes, input_names=list(inputs), opset=OPSET)
    finally:
        log.setLevel(level)


@contextlib.contextmanager
def _converting() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Neither library has a type of its own for what it cannot do.
        raise FbjaxError(f"Cannot export this network: {cause_of(error)}. {_REMEDY}") from error


def check_graph(model: Any, inputs: Mapping[str, Any], outputs: Mapping[str, np.ndarray]) -> None:
    """Requires ONNX Runtime to run it on these inputs, and its first outputs to be these."""
    with _converting():
        found = open_graph(model.SerializeToString()).run(None, dict(inputs))
    for (name, wanted), got in zip(outputs.items(), found, strict=False):
        scale = abs(np.nan_to_num(wanted.astype(float), posinf=0, neginf=0)).max(initial=1)
        if not np.allclose(got, wanted, rtol=0, atol=_TOLERANCE * scale, equal_nan=True):
            raise FbjaxError(f"The output {name} differs in ONNX Runtime. {_REMEDY}")


def to_graph(
    function: Callable[..., list[jax.Array]],
    inputs: Mapping[str, np.ndarray],
    outputs: Mapping[str, np.ndarray],
    unbatched: Collection[str],
) -> Any:
    """Converts a function, and checks that ONNX Runtime gives its `outputs` for these `inputs`.

    Every array but the inputs in `unbatched` has a batch of 1 as its first axis.
    """
    with _converting():
        model = _convert(function, inputs, unbatched)
        model.ir_version = IR_VERSION
        # An array that passes through unchanged needs a node before it can have a second name.
        for output, name in zip(model.graph.output, outputs, strict=True):
            model.graph.node.append(helper.make_node("Identity", [output.name], [name]))
            output.name = name
    check_graph(model, inputs, outputs)
    return model


def set_shape(port: Any, shape: Sequence[int | str]) -> None:
    """ONNX's checker requires one of each output."""
    port.type.CopyFrom(helper.make_tensor_type_proto(port.type.tensor_type.elem_type, shape))


def add_ignored_input(model: Any, name: str) -> None:
    """Lets a graph be given a float32 [N] that it does not need."""
    kind = helper.make_tensor_type_proto(TensorProto.FLOAT, ["batch"])
    model.graph.input.append(helper.make_value_info(name, helper.make_optional_type_proto(kind)))


class SharedWeights:
    """One file of ONNX's external data, in which equal arrays of several graphs lie once."""

    def __init__(self, file_name: str):
        self.content, self._file_name = bytearray(), file_name
        self._offsets: dict[bytes, int] = {}

    def take_from(self, model: Any) -> bytes:
        """Moves a graph's weights here, and returns the rest of it."""
        for tensor in model.graph.initializer:
            if (
                tensor.data_type in (tensor.FLOAT, tensor.FLOAT16, tensor.INT8)
                and len(data := tensor.raw_data) >= _LEAST_BYTES
            ):
                if (key := hashlib.sha256(data).digest()) not in self._offsets:
                    self._offsets[key] = len(self.content)
                    self.content += data + bytes(-len(data) % 64)
                set_external_data(tensor, self._file_name, self._offsets[key], len(data))
                tensor.ClearField("raw_data")
        return model.SerializeToString()
