"""A classifier as ONNX files, with a script that runs them one iteration at a time."""

import functools
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import jax
import jax.extend
import numpy as np

from fbjax.classification.model import TrainedClassifier
from fbjax.deploy.builder import OPSET
from fbjax.deploy.folder import require_free, write_export
from fbjax.deploy.onnx_graph import (
    SharedWeights,
    add_ignored_input,
    to_graph,
)
from fbjax.inference.early_exit.request import Request
from fbjax.networks.image_network import distinct_steps, predict_step
from fbjax.system.runtime import tuned_jit

_log = logging.getLogger(__name__)
_LITE = "fbjax_lite"  # Under its own name, the copy would hide an installed fbjax, or be hidden.
_WEIGHTS = "weights.bin"


def _sources(script: Path) -> dict[str, bytes]:
    """predict.py and every module of fbjax that it needs, changed in the package's name alone."""
    found, waiting = {}, {"predict.py": script}
    while waiting:
        name, path = waiting.popitem()
        found[name] = text = path.read_text("utf-8")
        for module in re.findall(r"^ *from fbjax\.([\w.]+) import", text, re.MULTILINE):
            if (copy := f"{_LITE}/{(file := module.replace('.', '/') + '.py')}") not in found:
                waiting[copy] = Path(__file__).parents[1] / file
    packages = {f"{x}/__init__.py": "" for name in found for x in PurePosixPath(name).parents[:-1]}
    sources = sorted((found | packages).items())
    return {name: text.replace("from fbjax.", f"from {_LITE}.").encode() for name, text in sources}


def _count_graphs(model: TrainedClassifier) -> int:
    return distinct_steps(model.network) if model.network.iterations > 1 else 1


def traced_graphs(model: TrainedClassifier) -> Iterator[Any]:
    """A graph for each of the distinct steps. The state is the images and the carry."""
    network, size, count = model.network.for_export(), model.pixels.size, _count_graphs(model)
    variables = jax.tree.map(jax.numpy.asarray, model.variables)

    def step(index: int, state: Any, iteration: Any) -> tuple[jax.Array, Any, Any]:
        images, carry = state if index else (state, None)
        shared = index == network.repeats_from
        carry, probabilities, familiarity = predict_step(
            network,
            variables,
            carry,
            model.pixels.normalize(images),
            iteration[0] - 1 if shared else index,
        )
        goes_on = shared or index + 1 < count
        measured = [familiarity] if model.runtime.knows_unknown else []
        return probabilities, (images, carry) if goes_on else None, measured

    def on_flat_state(index: int, structure: Any, *inputs: jax.Array) -> list[jax.Array]:
        iteration, *arrays = inputs if index else (None, *inputs)
        return jax.tree.leaves(step(index, structure.unflatten(arrays), iteration))

    state: Any = np.random.RandomState(0).randint(0, 256, (1, size, size, 3), np.uint8)
    for index in range(count):
        _log.info("Converting and checking graph %d of %d.", index + 1, count)
        arrays, structure = jax.tree.flatten(state)
        iteration = np.array([index + 1], np.int32)
        inputs = {"iteration": iteration} if index else {}
        inputs |= {f"state_{i}" if index else "images": x for i, x in enumerate(arrays)}
        probabilities, state, measured = jax.device_get(
            tuned_jit(step, static_argnums=0)(index, state, iteration)
        )
        outputs = {"probabilities": probabilities}
        outputs |= {f"next_state_{i}": x for i, x in enumerate(jax.tree.leaves(state))}
        outputs |= {"familiarity": measured[0]} if measured else {}
        function = functools.partial(on_flat_state, index, structure)
        yield to_graph(function, inputs, outputs, unbatched=["iteration"])


def write_model_graphs(
    folder: Path, model: TrainedClassifier, request: Request, each: Iterator[Any], script: Path
) -> None:
    """Writes an export of these graphs, which are made only once the folder is known to be free."""
    policy, pixels = model.policy(request), model.pixels
    sources, weights = _sources(script), SharedWeights(_WEIGHTS)
    names = [f"iteration{index + 1}.onnx" for index in range(_count_graphs(model))]
    require_free(folder, sources | dict.fromkeys([_WEIGHTS, *names], b""))
    graphs: dict[str, bytes] = {}
    with jax.default_matmul_precision("highest"):  # As ONNX Runtime computes, on any device.
        for name, graph in zip(names, each, strict=True):
            if graphs and model.runtime.knows_unknown:  # A caller may pass on every other output.
                add_ignored_input(graph, f"state_{len(graph.graph.input) - 1}")
            graphs[name] = weights.take_from(graph)
    facts = {
        "graphs": list(graphs),
        "weights": _WEIGHTS,
        "opset": OPSET,
        "precision": "int8" if model.precision == "int8" else "float32",
        "iterations": model.network.iterations,
        "macs": model.macs,
        "later_macs": model.runtime.later_macs if model.network.iterations > 1 else None,
        "follows": model.runtime.costs.follows,
        "closer_at": model.network.iterations if pixels.looks_closer else None,
        "image_size": pixels.size,
        "stretch": pixels.stretch,
        "window": pixels.window,
        "resample": pixels.resample,
        "decode_at_least": pixels.decode_at_least,
        "options": {k: x for k, x in request._asdict().items() if x is not None},
        "promise": policy.promise,
        "run": [t + 1 for t in policy.iterations],
        "stop_at": policy.stop_at if math.isfinite(policy.stop_at) else None,
        "answer_at": policy.answer_at,
        "familiarity": model.runtime.knows_unknown,
        "familiar_at": policy.familiar_at,
        "unknown_rate": policy.unknown_rate,
        "class_names": model.class_names,
        "group_names": model.taxonomy.group_names,
        "parents": model.taxonomy.parents,
    }
    write_export(folder, {**sources, _WEIGHTS: bytes(weights.content), **graphs}, facts)
