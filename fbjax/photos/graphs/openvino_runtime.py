"""Runs a model over a backbone in OpenVINO, in float32 or int8."""

import copy
import io
import threading
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from fbjax.data.pixels import PixelFormat
from fbjax.inference import trace_cache
from fbjax.inference.early_exit.runtime import Batch, Costs, StepOutput
from fbjax.inference.jax_runtime import JaxRuntime
from fbjax.networks.protocol import Variables
from fbjax.photos.backbones.multiscale import MultiScaleNetwork
from fbjax.storage.arrays import checksum
from fbjax.system import runtime
from fbjax.system.forks import require_unforked

if TYPE_CHECKING:
    from fbjax.deploy.builder import Graph

BATCH_SIZE = 4  # Each size is compiled apart, and a larger one leaves a core's cache.
_COMPILING = threading.Lock()


class _Graphs(dict[tuple[int, bool, int], Any]):
    """Compiled graphs, by iteration, int8 and batch size. OpenVINO's objects cannot be copied."""

    def __deepcopy__(self, memo: object) -> "_Graphs":
        return self


class OpenVinoRuntime:
    """A `Runtime` that compiles each look when that is first needed.

    Attributes:
      in_int8: The iterations that run in int8.
    """

    later_macs = None

    def __init__(
        self, network: MultiScaleNetwork, variables: Variables, pixels: PixelFormat, int8: bool
    ):
        self._network, self._variables, self._pixels = network, jax.device_get(variables), pixels
        self.knows_unknown = network.config.knows_unknown
        self._reference = JaxRuntime(network, variables, pixels, self.knows_unknown)
        self.closer_at = self._reference.closer_at
        self.in_int8 = frozenset(range(network.iterations) if int8 else ())
        self.streams = runtime.count_cpu_streams()
        # Its copies share these.
        self._ranges, self._compiled = dict[str, np.ndarray](), _Graphs()

    @property
    def name(self) -> str:
        """For a message."""
        if not self.in_int8:
            return "OpenVINO, in float32"
        if len(self.in_int8) < self._network.iterations:
            return "OpenVINO, in int8 and for the last look float32"
        return "OpenVINO, in int8"

    @property
    def costs(self) -> Costs:
        return self._reference.costs

    def ending_exactly(self) -> "OpenVinoRuntime":
        """The same, but the last answer is the float32 model's, as a promise needs."""
        other = copy.copy(self)
        other.in_int8 = self.in_int8 - {*self.costs.to_reach(self._network.iterations - 1)}
        return other

    def _measure(self) -> dict[str, np.ndarray]:
        from fbjax.photos.graphs import (
            looks,
            ranges,  # Only now, since they are slow to import.
        )

        backbone = looks.Backbone.of(self._network, self._variables, self._pixels)
        every = [*map(self._network.config.look, range(self._network.iterations))]

        def measure() -> bytes:
            found: dict[str, Any] = ranges.measure_ranges(backbone, every)
            np.savez(file := io.BytesIO(), **found)
            return file.getvalue()

        key = backbone.config, checksum(backbone[1:3]), self._pixels, every
        return dict(np.load(io.BytesIO(trace_cache.remembered(key, measure))))

    def new_graph(self, int8: bool, compact: bool = False) -> "Graph":
        """An empty one, for a look of this model."""
        from fbjax.deploy.builder import Graph

        if int8 and not self._ranges:
            self._ranges.update(self._measure())
        return Graph(self._ranges if int8 else None, compact)

    def _compile(self, iteration: int, int8: bool, count: int) -> Any:
        from fbjax.deploy import openvino_graph
        from fbjax.photos.graphs import looks

        model = self._network, self._variables, self._pixels
        graph = looks.step_graph(self.new_graph(int8), *model, iteration, gives_images=False)
        # Between integer layers, bfloat16 adds little error, and saves a sixth of the time.
        precision = "bf16" if int8 and runtime.cpu_has_bfloat16() else "f32"
        # With several streams, OpenVINO 2026.5 now and then gets int8 convolutions wrong.
        alone = count == 1 or (int8 and self._network.convolutional)
        return openvino_graph.OpenVinoGraph(graph, count, 1 if alone else self.streams, precision)

    def batch_size(self, iteration: int) -> int:
        return BATCH_SIZE

    def _call(self, iteration: int, inputs: list[np.ndarray]) -> list[np.ndarray]:
        compiled = self._compiled
        if (key := (iteration, iteration in self.in_int8, len(inputs[0]))) not in compiled:
            with _COMPILING:  # Lock, so that only one thread compiles.
                compiled[key] = compiled.get(key) or self._compile(*key)
        return compiled[key](inputs)

    def step(self, batch: Batch, iteration: int) -> tuple[list[Any], StepOutput]:
        require_unforked()
        # Few images reach the dearest look, and padding their batches would double its work.
        parts = 1 if len(batch.images) == BATCH_SIZE else len(batch.images)
        inputs = (np.split(np.asarray(x), parts) for x in (batch.images, *batch.carry))
        outputs = (self._call(iteration, [*part]) for part in zip(*inputs, strict=True))
        probabilities, *carry = map(np.concatenate, zip(*outputs, strict=True))
        familiarity = carry.pop() if self.knows_unknown else np.ones(len(probabilities), "f")
        return carry, StepOutput(probabilities, familiarity)
