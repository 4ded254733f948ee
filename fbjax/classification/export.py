"""A classifier as ONNX files that a caller runs one iteration at a time."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.extend
import numpy as np

from fbjax.classification.classifier import Classifier
from fbjax.classification.onnx_graph import OPSET, to_graph
from fbjax.errors import StorageError, require
from fbjax.networks.protocol import distinct_steps, predict_step
from fbjax.paths import local_path
from fbjax.runtime import tuned_jit
from fbjax.storage import DamagedError, read_json, write_json, write_partial, writing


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


def _graphs(model: Classifier) -> Iterator[bytes]:
    """One graph for each distinct step. The state is the normalised images and the carry."""
    network, size = model.network.for_export(), model.pixels.size
    variables = jax.tree.map(jax.numpy.asarray, model.variables)
    count = distinct_steps(network) if network.iterations > 1 else 1

    def step(index: int, state: Any, iteration: Any) -> tuple[jax.Array, Any]:
        images, carry = state if index else (model.pixels.normalize(state), None)
        shared = index == network.repeats_from
        carry, logits = predict_step(
            network, variables, carry, images, iteration[0] - 1 if shared else index
        )
        goes_on = shared or index + 1 < count
        return jax.nn.softmax(logits), (images, carry) if goes_on else None

    def on_flat_state(index: int, structure: Any, *inputs: jax.Array) -> list[jax.Array]:
        iteration, *arrays = inputs if index else (None, *inputs)
        return jax.tree.leaves(step(index, structure.unflatten(arrays), iteration))

    state: Any = np.random.RandomState(0).randint(0, 256, (1, size, size, 3), np.uint8)
    for index in range(count):
        arrays, structure = jax.tree.flatten(state)
        iteration = np.array([index + 1], np.int32)
        inputs = {"iteration": iteration} if index else {}
        inputs |= {f"state_{i}" if index else "images": x for i, x in enumerate(arrays)}
        probabilities, state = jax.device_get(
            tuned_jit(step, static_argnums=0)(index, state, iteration)
        )
        outputs = {"probabilities": probabilities}
        outputs |= {f"next_state_{i}": x for i, x in enumerate(jax.tree.leaves(state))}
        function = functools.partial(on_flat_state, index, structure)
        yield to_graph(function, inputs, outputs, unbatched=["iteration"])


def export_onnx(model: Classifier, folder: str | Path) -> None:
    """Writes ONNX graphs for any batch size, and model.json, which lists them.

    Iteration t runs the t-th of `graphs`, or the last if there are fewer. The first takes uint8
    `images`. The others take `iteration` (int32 [1]: 2 for the second) and `state_0`, `state_1`,
    and so on. Each gives `probabilities`, then the next state's arrays in that order, if another
    iteration can follow. A built-in network computes in float32.
    """
    require(isinstance(model, Classifier), "Only a classifier can be exported.")
    folder = local_path(folder)
    earlier = _earlier_graphs(folder)
    with jax.default_matmul_precision("highest"):  # As ONNX Runtime computes, on any device.
        files = {_graph_name(index): graph for index, graph in enumerate(_graphs(model))}
    facts = {
        "graphs": list(files),
        "opset": OPSET,
        "iterations": model.network.iterations,
        "image_size": model.pixels.size,
        "stretch": model.pixels.stretch,
        "resample": model.pixels.resample,
        "macs": model.macs,
        "class_names": model.class_names,
        "group_names": model.taxonomy.group_names,
        "parents": model.taxonomy.parents,
    }
    _replace_graphs(folder, files, earlier)
    write_json(folder / "model.json", facts)
