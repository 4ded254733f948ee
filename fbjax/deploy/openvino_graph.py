"""Running an ONNX graph in OpenVINO, with its telemetry off."""

import contextlib
import functools
import queue
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from fbjax.system.cores import count_cores
from fbjax.system.forks import require_unforked

_TELEMETRY = "openvino_telemetry"
_STARTING = threading.Lock()  # OpenVINO's bindings can deadlock if two threads make the first call.


def import_openvino() -> Any:
    """The package. It would report its import to its makers, if it could import that package."""
    hidden = sys.modules.pop(_TELEMETRY, None)
    sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        del sys.modules[_TELEMETRY]
        sys.modules.update({_TELEMETRY: hidden} if hidden else {})
    return openvino


@functools.cache
def _core() -> Any:
    return import_openvino().Core()


class OpenVinoGraph:
    """A graph, compiled for one batch size. As many threads as it has streams may call it."""

    def __init__(self, model: Any, batch_size: int, streams: int = 1, precision: str = "f32"):
        """`precision` is for what the graph has in float32. By default OpenVINO would lower it."""
        require_unforked()
        options = {"INFERENCE_PRECISION_HINT": precision, "NUM_STREAMS": streams}
        options |= {"INFERENCE_NUM_THREADS": count_cores(), "ENABLE_HYPER_THREADING": True}
        options |= {"ENABLE_CPU_PINNING": False}  # Other threads decode photos meanwhile.
        with _STARTING:
            graph = _core().read_model(model.SerializeToString())
            graph.reshape({x: [batch_size, *x.partial_shape[1:]] for x in graph.inputs})
            self._compiled = _core().compile_model(graph, "CPU", options)
        self._idle, self._has_run = queue.SimpleQueue[Any](), False

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The outputs, in order."""
        require_unforked()
        with contextlib.nullcontext() if self._has_run else _STARTING:
            try:
                request = self._idle.get_nowait()
            except queue.Empty:
                request = self._compiled.create_infer_request()
            outputs = list(request.infer(list(inputs)).to_tuple())
        self._has_run = True
        self._idle.put(request)
        return outputs
