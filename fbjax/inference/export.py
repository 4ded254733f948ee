"""A classifier as ONNX files that a caller runs one iteration at a time."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from fbjax.errors import FbjaxError, StorageError, require
from fbjax.feedback.baselines import build_network
from fbjax.feedback.network import State
from fbjax.inference.classifier import Classifier
from fbjax.inference.stepper import one_iteration
from fbjax.layers.direct_convolution import direct_convolution
from fbjax.storage import DamagedError, read_json, write_json, write_partial, writing


def _directly(call: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
    """The runtime picks its own algorithm for a convolution."""
    if context.method_name == "convolve":
        return direct_convolution(*args, context.module.stride)  # type: ignore[call-arg]
    return call(*args, **kwargs)


def _graph_name(index: int) -> str:
    return f"iteration{index + 1}.onnx"


def _earlier_graphs(folder: Path) -> list[str]:
    """The graphs of an export that is already there. Another model.json is an error."""
    if not (folder.is_file() or (folder / "model.json").exists()):
        return []
    try:
        return [_graph_name(i) for i in range(len(read_json(folder / "model.json")["graphs"]))]
    except (DamagedError, KeyError):
        message = f"Exporting to {folder} would overwrite something else. Choose another."
        raise StorageError(message) from None


def _replace_graphs(folder: Path, graphs: dict[str, bytes], earlier: list[str]) -> None:
    """Writes every new graph before any earlier one goes, so that a full disk loses nothing."""
    with writing(folder):
        partials = {name: write_partial(folder / name, graph) for name, graph in graphs.items()}
        (folder / "model.json").unlink(missing_ok=True)  # It must never list a mixture of exports.
        for name in earlier:
            (folder / name).unlink(missing_ok=True)
        for name, partial in partials.items():
            partial.replace(folder / name)


def export_onnx(model: Classifier, folder: str | Path) -> None:
    """Writes ONNX graphs for any batch size, in float32, and model.json, which lists them.

    Iteration t runs the t-th of `graphs`, or the last if there are fewer. The first takes uint8
    `images`. The others take `iteration` (int32 [1]: 2 for the second) and `state_0`, `state_1`,
    and so on. Each gives `probabilities`, then the next state's arrays in that order.
    """
    require(isinstance(model, Classifier), "Only a classifier can be exported.")
    require(not model.architecture.exits, "A feedforward network with exits cannot be exported.")
    folder = Path(folder).expanduser()
    earlier = _earlier_graphs(folder)
    try:
        import flax.nnx  # noqa: F401 - jax2onnx needs it, and hides why if it fails to import.
        from jax2onnx import to_onnx
        from onnx.helper import make_node
    except ImportError as error:
        raise FbjaxError(
            f"Export needs fbjax's onnx extra ({error}). In a clone: pip install '.[onnx]'."
        ) from error

    architecture = dataclasses.replace(model.architecture, precision="float32")
    network, size = build_network(architecture, len(model.class_names)), model.pixels.size
    variables = jax.tree.map(jax.numpy.asarray, model.variables)

    def step(state: State, iteration: Any) -> tuple[State, jax.Array]:
        with nn.intercept_methods(_directly):
            return one_iteration(network, model.pixels, variables, state, iteration)

    def outputs(state: State, probabilities: jax.Array) -> tuple[jax.Array, ...]:
        return (probabilities, *jax.tree.leaves(state)) if recurrent else (probabilities,)

    def first(images: jax.Array) -> tuple[jax.Array, ...]:
        return outputs(*step(State((images,)), 0))

    def later(structure: Any) -> Callable:
        return lambda iteration, *arrays: outputs(
            *step(jax.tree.unflatten(structure, arrays), iteration[0] - 1)
        )

    recurrent = architecture.answers > 1
    one_image = np.zeros((1, size, size, 3), np.uint8)
    graphs: list[tuple[Callable, dict]] = [(first, {"images": _any_batch(one_image)})]
    state: Any = State((one_image,))  # type: ignore[arg-type]
    states = {}
    # A graph's sizes are fixed, and the state's change until the last zoom has run.
    for index in range(len(architecture.zooms) if recurrent else 0):
        state, _ = jax.eval_shape(step, state, index)
        arrays, structure = jax.tree.flatten(state)
        states = {f"state_{i}": _any_batch(array) for i, array in enumerate(arrays)}
        iteration = jax.ShapeDtypeStruct((1,), np.int32)
        graphs.append((later(structure), {"iteration": iteration, **states}))
    names = ["probabilities", *(f"next_{name}" for name in states)]
    files = {}
    for index, (function, inputs) in enumerate(graphs):
        graph = to_onnx(function, list(inputs.values()), input_names=list(inputs))
        # An array that passes through unchanged needs a node before it can have a second name.
        for output, output_name in zip(graph.graph.output, names, strict=True):
            graph.graph.node.append(make_node("Identity", [output.name], [output_name]))
            output.name = output_name
        files[_graph_name(index)] = graph.SerializeToString()
    facts = {
        "graphs": list(files),
        "iterations": architecture.answers,
        "image_size": size,
        "stretch": model.pixels.stretch,
        "macs": model.macs,
        "class_names": model.class_names,
        "group_names": model.taxonomy.group_names,
        "parents": model.taxonomy.parents,
    }
    _replace_graphs(folder, files, earlier)
    write_json(folder / "model.json", facts)


def _any_batch(array: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(("batch", *array.shape[1:]), array.dtype)
