"""Exporting a classifier: with graphs written for its backbone, or else traced from JAX."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.extend
import numpy as np

from fbjax.deploy.availability import require_onnx_extra
from fbjax.inference.early_exit.promises import backs_early_exit, calibration_needed
from fbjax.inference.early_exit.request import UNKNOWN_RATE, Request
from fbjax.inference.early_exit.runtime import Batch
from fbjax.inference.jax_runtime import JaxRuntime
from fbjax.photos.backbones.multiscale import MultiScaleNetwork
from fbjax.photos.classifier import Classifier
from fbjax.photos.graphs.backbones import has_graphs
from fbjax.photos.graphs.graph_runtime import GraphRuntime
from fbjax.system.errors import require
from fbjax.system.paths import local_path
from fbjax.system.progress import with_progress

_log = logging.getLogger(__name__)
_SCRIPT = Path(__file__).with_name("predict.py")


def _backbone_graphs(model: Classifier, network: MultiScaleNetwork, compact: bool) -> Iterator[Any]:
    """The graphs that a CPU runs in fbjax. Those in float32 are checked against JAX."""
    from fbjax.deploy.builder import Graph  # Only now, since ONNX is in an extra.
    from fbjax.deploy.onnx_graph import check_graph, set_shape
    from fbjax.photos.graphs.looks import step_graph

    variables, pixels, runtime = jax.device_get(model.variables), model.pixels, model.runtime
    reference, carry = JaxRuntime(network, variables, pixels, runtime.knows_unknown), list[Any]()
    images = np.random.RandomState(0).randint(0, 256, (1, pixels.size, pixels.size, 3), np.uint8)
    for t in with_progress(range(network.iterations), "Converting and checking", "graphs"):
        empty, int8 = Graph(compact=True), False
        if isinstance(runtime, GraphRuntime):
            # With every look in int8, a first look's weights are kept in 16 bits.
            int8 = t in runtime.in_int8 or (compact and bool(runtime.in_int8))
            empty = runtime.new_graph(int8, compact or not int8)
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
    with none it stops early as the model does, and `max_drop` needs your calibration to.

    Iteration t runs the t-th of `graphs`, or the last if there are fewer. The first takes uint8
    `images`. The others take `iteration` (int32 [1]: 2 for the second) and `state_0`, `state_1`,
    and so on. Each gives `probabilities`, then the next state's arrays in that order, if another
    iteration can follow, and last the `familiarity`, if the model measures it. Iteration
    `closer_at` takes as `state_0` the part of the photo around the box `state_1`. The graphs
    are in int8 if `classify` would run in int8, and otherwise in float32.
    """
    require(isinstance(model, Classifier), "Only a classifier can be exported.")
    request = Request(max_drop, min_accuracy, confidence, min_confidence, max_macs, unknown_rate)
    model = model.for_request(request)
    policy, folder = model.policy(request), local_path(folder)
    if max_drop and len(model.macs) > 1 and not backs_early_exit(model.calibration, request):
        _log.warning(
            "Warning: an export sees one image at a time, so it will run each in full. For early "
            "exit, run `calibrate` on %d images or more%s, and export again.",
            calibration_needed(request),
            " with --precision=int8" if model.precision == "int8" else "",
        )
    require_onnx_extra()
    from fbjax.deploy.writer import traced_graphs, write_model_graphs  # It imports ONNX.

    if model.precision == "int8" and policy.promise:
        _log.info("A promise needs the last look in float32, so the export holds both weights.")
    network, graphs = model.network, traced_graphs(model)
    if isinstance(network, MultiScaleNetwork) and has_graphs(network.config, model.variables):
        # A promise is about the very weights that were calibrated, with their adapters merged.
        graphs = _backbone_graphs(model, network, compact=not policy.promise)
    write_model_graphs(folder, model, request, graphs, _SCRIPT)
