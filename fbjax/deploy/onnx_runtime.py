"""Runs graphs in ONNX Runtime, without JAX: a single one, or those of an export."""

import functools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fbjax.inference.early_exit.runtime import Batch, Costs, StepOutput
from fbjax.system.cores import count_cores
from fbjax.system.errors import FbjaxError

OLDEST_ONNXRUNTIME = (1, 20)
_MOST_IN_A_BATCH, _MOST_MACS_IN_A_BATCH = 16, 1e9  # More would leave the cache.


def import_onnxruntime() -> Any:
    """The package, with its telemetry off. It reads that switch when it loads."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    if tuple(map(int, (found := onnxruntime.__version__).split(".")[:2])) < OLDEST_ONNXRUNTIME:
        oldest = ".".join(map(str, OLDEST_ONNXRUNTIME))
        raise FbjaxError(
            f"This export needs ONNX Runtime {oldest} or later, and this is {found}. Upgrade it: "
            "pip install -U onnxruntime."
        )
    return onnxruntime


def open_graph(graph: Path | bytes, streams: int = 1) -> Any:
    """A quiet session on the CPU, which so many threads will call at once."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = max(count_cores() - streams + 1, 1)  # Each caller works too.
    # Or the threads of a graph that has ended would take cores from the next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


class OnnxGraph:
    """A graph in memory, to call as an `OpenVinoGraph` is called."""

    def __init__(self, model: Any, streams: int):
        self._session = open_graph(model.SerializeToString(), streams)
        self._names = [port.name for port in model.graph.input]

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The outputs, in order."""
        return self._session.run(None, dict(zip(self._names, inputs, strict=True)))


class OnnxRuntime:
    """A `Runtime` for the export in a folder. It opens each graph when that is first needed.

    Attributes:
      facts: The content of model.json.
    """

    name = "ONNX Runtime"
    streams = 1  # A graph spreads its own work over the cores.

    def __init__(self, folder: Path):
        self.facts = facts = json.loads((folder / "model.json").read_bytes())
        self.costs = Costs(tuple(facts["macs"]), tuple(facts["follows"]))
        self.closer_at = facts["closer_at"] and facts["closer_at"] - 1
        self.later_macs, self.knows_unknown = facts["later_macs"], facts["familiarity"]
        self._open = functools.cache(lambda name: open_graph(folder / name))

    def graph(self, iteration: int) -> Any:
        """The session of an iteration, counted from 0. The last also serves every later one."""
        names = self.facts["graphs"]
        return self._open(names[min(iteration, len(names) - 1)])

    def batch_size(self, iteration: int) -> int:
        macs = np.diff(self.costs.macs, prepend=0)[min(iteration, len(self.costs.macs) - 1)]
        return int(np.clip(_MOST_MACS_IN_A_BATCH // max(macs, 1), 1, _MOST_IN_A_BATCH))

    def for_one_image(self) -> "OnnxRuntime":
        return self

    def step(self, batch: Batch, iteration: int) -> tuple[list[Any], StepOutput]:
        inputs = {"images": batch.images}
        if iteration:
            inputs = {f"state_{i}": x for i, x in enumerate([batch.images, *batch.carry])}
            inputs["iteration"] = np.array([iteration + 1], np.int32)
        probabilities, *state = self.graph(iteration).run(None, inputs)
        familiarity = state.pop() if self.knows_unknown else np.ones(len(probabilities), "f")
        return state[1:], StepOutput(probabilities, familiarity)
