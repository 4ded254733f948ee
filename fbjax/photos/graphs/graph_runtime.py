"""Runs a model over a backbone as compiled graphs on a CPU, in float32 or int8."""

import copy
import io
import threading
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from fbjax.data.padding import call_padded
from fbjax.data.pixels import PixelFormat
from fbjax.deploy.availability import prefers_onnxruntime_for_int8
from fbjax.inference import trace_cache
from fbjax.inference.early_exit.runtime import Batch, Costs, StepOutput
from fbjax.inference.jax_runtime import JaxRuntime
from fbjax.networks.protocol import Variables
from fbjax.photos.backbones.multiscale import MultiScaleNetwork
from fbjax.photos.graphs.backbones import has_int8
from fbjax.storage.arrays import checksum, flatten_by_name
from fbjax.system import runtime
from fbjax.system.forks import require_unforked

if TYPE_CHECKING:
    from fbjax.deploy.builder import Graph

RANGES = "int8_ranges"  # The collection in which a model that runs in int8 by default keeps them.
_BATCH_SIZE = 4
_MOST_BATCHED_MACS = 2e9  # A larger look fills a core's cache with one image.
_COMPILING = threading.Lock()


class _Graphs(dict[tuple[int, bool, bool], Any]):
    """Compiled graphs, by iteration, int8 and being for one image. They cannot be copied."""

    def __deepcopy__(self, memo: object) -> "_Graphs":
        return self


class GraphRuntime:
    """A `Runtime` that compiles each look when that is first needed.

    OpenVINO runs them, except for a transformer in int8 on a CPU without VNNI. ONNX Runtime's
    kernels are nearly twice as fast there.

    Attributes:
      in_int8: The iterations that run in int8.
    """

    later_macs = None

    def __init__(self, network: MultiScaleNetwork, variables: Variables, pixels: PixelFormat):
        self._network, self._variables, self._pixels = network, jax.device_get(variables), pixels
        self.knows_unknown = network.config.knows_unknown
        self._reference = JaxRuntime(network, variables, pixels, self.knows_unknown)
        self.closer_at = self._reference.closer_at
        self.has_int8 = has_int8(network.config.backbone)
        self.in_int8, self._alone = frozenset[int](), False
        self.streams = runtime.count_cpu_streams()
        # Its copies share these.
        self._ranges, self._compiled = flatten_by_name(self._variables.get(RANGES, {})), _Graphs()

    @property
    def _int8_in_onnxruntime(self) -> bool:
        return not self._network.config.backbone.CONVOLUTIONAL and prefers_onnxruntime_for_int8()

    @property
    def name(self) -> str:
        """For a message."""
        if not self.in_int8:
            return "OpenVINO, in float32"
        library = "ONNX Runtime" if self._int8_in_onnxruntime else "OpenVINO"
        if self._network.iterations - 1 not in self.in_int8:
            return f"{library}, in int8 and for the last look float32"
        return f"{library}, in int8"

    @property
    def costs(self) -> Costs:
        return self._reference.costs

    def _with(self, **changes: Any) -> "GraphRuntime":
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def with_int8(self) -> "GraphRuntime":
        """The same in int8. A first look's own backbone is too small to bear that."""
        config = self._network.config
        return self._with(in_int8=frozenset(range(bool(config.first), len(config.sizes))))

    def ending_exactly(self) -> "GraphRuntime":
        """The same, but the last answer is the float32 model's, as a promise needs."""
        needed = self.costs.to_reach(self._network.iterations - 1)
        return self._with(in_int8=self.in_int8 - set(needed))

    def for_one_image(self) -> "GraphRuntime":
        return self._with(_alone=True)

    def ranges(self) -> dict[str, np.ndarray]:
        """The `Ranges` of the backbone's layers. They are measured, unless the model holds them."""
        if self._ranges:
            return self._ranges
        from fbjax.photos.graphs import looks, ranges  # Only now, since they are slow to import.

        config = self._network.config
        backbone = looks.Backbone.of(self._network, self._variables, self._pixels, -1)
        every = [config.look(t) for t in sorted(self.with_int8().in_int8)]

        def measure() -> bytes:
            found: dict[str, Any] = ranges.measure_ranges(backbone, every)
            np.savez(file := io.BytesIO(), **found)
            return file.getvalue()

        key = backbone.config, checksum(backbone[1:3]), self._pixels, every
        self._ranges.update(np.load(io.BytesIO(trace_cache.remembered(key, measure))))
        return self._ranges

    def new_graph(self, int8: bool, compact: bool = False) -> "Graph":
        """An empty one, for a look of this model."""
        from fbjax.deploy.builder import Graph

        return Graph(self.ranges() if int8 else None, compact)

    def _compile(self, iteration: int, count: int) -> Any:
        from fbjax.deploy import onnx_runtime, openvino_graph
        from fbjax.photos.graphs import looks

        int8, streams = iteration in self.in_int8, 1 if self._alone else self.streams
        model = self._network, self._variables, self._pixels
        graph = looks.step_graph(self.new_graph(int8), *model, iteration, gives_images=False)
        if int8 and self._int8_in_onnxruntime:
            return onnx_runtime.OnnxGraph(graph, streams)
        # Between integer layers, bfloat16 adds little error, and saves a sixth of the time.
        precision = "bf16" if int8 and runtime.cpu_has_bfloat16() else "f32"
        if int8 and self._network.config.backbone.CONVOLUTIONAL:
            streams = 1  # With several, OpenVINO 2026.5 now and then gets these wrong.
        return openvino_graph.OpenVinoGraph(graph, count, streams, precision)

    def batch_size(self, iteration: int) -> int:
        macs = np.diff(self.costs.macs, prepend=0)[iteration]
        return 1 if self._alone or macs > _MOST_BATCHED_MACS else _BATCH_SIZE

    def step(self, batch: Batch, iteration: int) -> tuple[list[Any], StepOutput]:
        require_unforked()
        key, size = (iteration, iteration in self.in_int8, self._alone), self.batch_size(iteration)
        if key not in self._compiled:
            with _COMPILING:  # Lock, so that only one thread compiles.
                self._compiled[key] = self._compiled.get(key) or self._compile(iteration, size)
        inputs = [batch.images, *map(np.asarray, batch.carry)]
        probabilities, *carry = call_padded(self._compiled[key], inputs, [size])
        familiarity = carry.pop() if self.knows_unknown else np.ones(len(probabilities), "f")
        return carry, StepOutput(probabilities, familiarity)
