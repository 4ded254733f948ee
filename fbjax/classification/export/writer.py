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

from fbjax.classification.classifier import Classifier
from fbjax.classification.export.folder import require_free, write_export
from fbjax.classification.export.onnx_graph import (
    SharedWeights,
    add_ignored_input,
    check_graph,
    require_onnx_extra,
    set_shape,
    to_graph,
)
from fbjax.classification.jax_runtime import JaxRuntime
from fbjax.classification.openvino_runtime import OpenVinoRuntime
from fbjax.early_exit.promises import backs_early_exit, calibration_needed
from fbjax.early_exit.request import UNKNOWN_RATE, Request
from fbjax.early_exit.runtime import Batch
from fbjax.errors import require
from fbjax.networks.backbones.multiscale import MultiScaleNetwork
from fbjax.networks.graphs.backbones import has_graph
from fbjax.networks.graphs.builder import OPSET, Graph
from fbjax.networks.graphs.looks import step_graph
from fbjax.networks.protocol import distinct_steps, predict_step
from fbjax.paths import local_path
from fbjax.progress import with_progress
from fbjax.runtime import tuned_jit

_log = logging.getLogger(__name__)
_SCRIPT = Path(__file__).with_name("predict.py")
_LITE = "fbjax_lite"  # Under its own name, the copy would hide an installed fbjax, or be hidden.
_WEIGHTS = "weights.bin"


def _sources() -> dict[str, bytes]:
    """predict.py and every module of fbjax that it needs, changed in the package's name alone."""
    found, waiting = {}, {"predict.py": _SCRIPT}
    while waiting:
        name, path = waiting.popitem()
        found[name] = text = path.read_text("utf-8")
        for module in re.findall(r"^ *from fbjax\.([\w.]+) import", text, re.MULTILINE):
            if (copy := f"{_LITE}/{(file := module.replace('.', '/') + '.py')}") not in found:
                waiting[copy] = _SCRIPT.parents[2] / file
    packages = {f"{x}/__init__.py": "" for name in found for x in PurePosixPath(name).parents[:-1]}
    sources = sorted((found | packages).items())
    return {name: text.replace("from fbjax.", f"from {_LITE}.").encode() for name, text in sources}


def _backbone_graphs(model: Classifier, network: MultiScaleNetwork, compact: bool) -> Iterator[Any]:
    """The graphs that a CPU runs in fbjax. Those in float32 are checked against JAX."""
    variables, pixels, runtime = jax.device_get(model.variables), model.pixels, model.runtime
    reference, carry = JaxRuntime(network, variables, pixels), list[Any]()
    images = np.random.RandomState(0).randint(0, 256, (1, pixels.size, pixels.size, 3), np.uint8)
    for t in with_progress(range(network.iterations), "Converting and checking", "graphs"):
        empty, int8 = Graph(compact=True), False
        if isinstance(runtime, OpenVinoRuntime):
            empty = runtime.new_graph(int8 := t in runtime.in_int8, compact or not int8)
        graph = step_graph(empty, network, variables, pixels, t, gives_images=True)
        arrays = [np.array([t + 1], np.int32)] * bool(t) + [images, *map(np.asarray, carry)]
        inputs = dict(zip((x.name for x in graph.graph.input), arrays, strict=True))
        carry, look = reference.step(Batch(images, carry), t)
        found = [look.probabilities, *[images] * (t + 1 < network.iterations), *carry]
        names = [x.name for x in graph.graph.output]
        wanted = dict(zip(names, map(np.asarray, [*found, look.familiarity]), strict=False))
        check_graph(graph, inputs, {} if int8 else wanted)
        for port, array in zip(graph.graph.output, wanted.values(), strict=True):
            set_shape(port, ["batch", *array.shape[1:]])
        yield graph


def _traced_graphs(model: Classifier, count: int) -> Iterator[Any]:
    """A graph for each of the distinct steps. The state is the images and the carry."""
    network, size = model.network.for_export(), model.pixels.size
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
        measured = [familiarity] if network.knows_unknown else []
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


def _graphs(model: Classifier, count: int, compact: bool) -> Iterator[Any]:
    network, each = model.network, _traced_graphs(model, count)
    if isinstance(network, MultiScaleNetwork) and has_graph(
        network.config.backbone, model.variables
    ):
        each = _backbone_graphs(model, network, compact)
    for index, graph in enumerate(each):
        if index and network.knows_unknown:  # A caller may pass on every output but the first.
            add_ignored_input(graph, f"state_{len(graph.graph.input) - 1}")
        yield graph


def export_onnx(
    model: Classifier,
    folder: str | Path,
    *,
    max_drop: float | None = None,
    min_accuracy: float | None = None,
    max_macs: float | None = None,
    confidence: float = 0.9,
    min_confidence: float | None = None,
    unknown_rate: float = UNKNOWN_RATE,
) -> None:
    """Writes ONNX graphs for any batch size, their weights, model.json, and predict.py's code.

    The script answers as `classify` does for one image with these options, and needs no JAX. So
    `max_drop` lets images stop early only if you have calibrated the model.

    Iteration t runs the t-th of `graphs`, or the last if there are fewer. The first takes uint8
    `images`. The others take `iteration` (int32 [1]: 2 for the second) and `state_0`, `state_1`,
    and so on. Each gives `probabilities`, then the next state's arrays in that order, if another
    iteration can follow, and last the `familiarity`, if the model measures it. Iteration
    `closer_at` takes as `state_0` the part of the photo around the box `state_1`. A built-in
    network computes in float32, unless the model is `with_precision("int8")`.
    """
    require(isinstance(model, Classifier), "Only a classifier can be exported.")
    request = Request(max_drop, min_accuracy, confidence, min_confidence, max_macs, unknown_rate)
    model = model.for_promises(request)
    policy, folder, pixels = model.policy(request), local_path(folder), model.pixels
    if max_drop and len(model.macs) > 1 and not backs_early_exit(model.calibration, request):
        _log.warning(
            "Warning: an export sees one image at a time, so it will run each in full. For early "
            "exit, run `calibrate` on %d images or more%s, and export again.",
            *(calibration_needed(request), " with --precision=int8" * (model.precision == "int8")),
        )
    require_onnx_extra()
    if model.precision == "int8" and policy.promise:
        _log.info("A promise needs the last look in float32, so the export holds both weights.")
    sources, weights = _sources(), SharedWeights(_WEIGHTS)
    count = distinct_steps(model.network) if model.network.iterations > 1 else 1
    names = [f"iteration{index + 1}.onnx" for index in range(count)]
    require_free(folder, sources | dict.fromkeys([_WEIGHTS, *names], b""))  # Before the long wait.
    with jax.default_matmul_precision("highest"):  # As ONNX Runtime computes, on any device.
        # A promise is about the very weights that were calibrated, with their adapters merged.
        each = _graphs(model, count, compact=not policy.promise)
        graphs = dict(zip(names, map(weights.take_from, each), strict=True))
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
        "familiarity": model.network.knows_unknown,
        "familiar_at": policy.familiar_at,
        "unknown_rate": policy.unknown_rate,
        "class_names": model.class_names,
        "group_names": model.taxonomy.group_names,
        "parents": model.taxonomy.parents,
    }
    write_export(folder, {**sources, _WEIGHTS: bytes(weights.content), **graphs}, facts)
