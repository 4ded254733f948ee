"""A trained image classifier that can answer early, coarsely, or within a budget."""

import copy
import dataclasses
import functools
import math
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, cast

import flax.linen as nn
import numpy as np

from fbjax.classification.answers import Answers, Step, answer_in_parts, require_top
from fbjax.classification.datasets import examples
from fbjax.classification.datasets.examples import Labels
from fbjax.classification.evaluate.calibration import calibration_on
from fbjax.classification.evaluate.evaluation import Evaluation, evaluate_examples
from fbjax.classification.jax_runtime import JaxRuntime
from fbjax.classification.jobs import answer_job
from fbjax.classification.openvino_runtime import OpenVinoRuntime
from fbjax.classification.provenance import TrainedOn
from fbjax.classification.saved import pack_calibration, unpack_calibration
from fbjax.classification.sightings import Sighting, watch_frames
from fbjax.classification.taxonomy import Taxonomy
from fbjax.data.folder_tree import images_to_use
from fbjax.data.frame_sources import FPS, Source, each_frame
from fbjax.data.inputs import Images, as_job, each_photo
from fbjax.data.pixels import PixelFormat
from fbjax.early_exit import scheduler
from fbjax.early_exit.promises import Calibration, choose_policy
from fbjax.early_exit.request import UNKNOWN_RATE, Request
from fbjax.early_exit.rules import Policy
from fbjax.early_exit.runtime import Look, Photo, Runtime
from fbjax.early_exit.watching import MAX_AGE
from fbjax.errors import CalibrationError, require
from fbjax.networks.architecture import Architecture
from fbjax.networks.backbones.multiscale import MultiScaleNetwork
from fbjax.networks.config import ConfiguredNetwork
from fbjax.networks.graphs.backbones import has_graph
from fbjax.networks.protocol import StepNetwork, Variables
from fbjax.networks.saving import pack_network, unpack_network
from fbjax.runtime import has_openvino, prefers_openvino
from fbjax.settings import from_dict
from fbjax.storage.arrays import checksum
from fbjax.storage.bundles import Bundle, merge_bundles, write_model
from fbjax.storage.migrations import restore_taxonomy


class Classifier:
    """Made by `fbjax.load`.

    Its methods take one image, a list of them, a folder, or uint8 [N, H, W, 3]. An image is a path,
    a file's bytes, an open file, a Pillow image or RGB as uint8 [H, W, 3]. Each is cropped or
    stretched to a square, as in training.

    Attributes:
      architecture: The settings of a built-in network. None for a network of your own, or for
        one over a pretrained backbone.
      taxonomy, pixels: Its classes, and the form of its input.
      runtime: What runs its iterations.
    """

    KIND: ClassVar[str] = "classifier"

    def __init__(
        self,
        network: StepNetwork,
        taxonomy: Taxonomy,
        pixels: PixelFormat,
        variables: Variables,
        calibration: Calibration | None = None,
        trained_on: TrainedOn | None = None,
    ):
        self.network, self._variables = network, variables
        self.taxonomy, self.pixels, self.precision = taxonomy, pixels, "float32"
        self.calibration, self.trained_on = calibration, trained_on or TrainedOn()
        config = network.config if isinstance(network, ConfiguredNetwork) else None
        self.architecture = cast(Architecture | None, config)
        self.runtime = self._fastest_runtime(None)

    def with_runtime(self, runtime: Runtime) -> "Classifier":
        """The same model, with its iterations run by another runtime."""
        other = copy.copy(self)
        other.runtime = runtime
        return other

    def with_precision(self, precision: str) -> "Classifier":
        """The same model, with its products in 'float32', 'bfloat16' or 'int8'. That is not saved.

        The last two are faster where the hardware has them, and change a few answers. int8 is for
        a model over a backbone, on a CPU. Its promises are about the float32 model's answers.
        """
        known = precision in ("float32", "bfloat16", "int8")
        require(known, f"precision must be float32, bfloat16 or int8, not {precision!r}.")
        other = self.with_runtime(self._fastest_runtime(precision))
        other.precision, other.calibration = precision, self.calibration
        return other

    def _fastest_runtime(self, precision: str | None) -> Runtime:
        network, parts, int8 = self.network, (self._variables, self.pixels), precision == "int8"
        if isinstance(network, MultiScaleNetwork) and has_graph(network.config.backbone, parts[0]):
            require(has_openvino() or not int8, "int8 needs OpenVINO 2026.5, on x86-64 Linux.")
            if int8 or (precision != "bfloat16" and prefers_openvino()):
                return OpenVinoRuntime(network, *parts, int8)
        require(not int8, "int8 is for a model over a pretrained backbone, of under 1.8 GB.")
        return JaxRuntime(network.with_precision(precision) if precision else network, *parts)

    def for_promises(self, request: Request | None = None) -> "Classifier":
        """The model that keeps a request, or any. In int8, its last answer is the float32 one."""
        promises = request is None or request.max_drop or request.min_accuracy
        if not (promises and isinstance(self.runtime, OpenVinoRuntime) and self.runtime.in_int8):
            return self
        other = self.with_runtime(runtime := self.runtime.ending_exactly())
        if not runtime.in_int8:  # The last look needs all the others.
            other.precision, other.calibration = "float32", self.calibration
        return other

    @property
    def variables(self) -> Variables:
        """The Flax variables, to read."""
        return self._variables

    @property
    def weights_checksum(self) -> str:
        """Identifies the variables."""
        return checksum(self._variables)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes, in the order of the probabilities."""
        return self.taxonomy.class_names

    @property
    def macs(self) -> list[int]:
        """Multiply-adds for one image up to the end of each iteration."""
        return list(self.runtime.costs.macs)

    def _count(self, iterations: int | None) -> int:
        trained = self.network.iterations
        count = trained if iterations is None else iterations
        require(count >= 1, f"iterations must be at least 1, not {count}.")
        goes_on = count <= trained or self.runtime.later_macs is not None
        require(goes_on, f"This network ends after {trained} predictions.")
        return count

    def _stacked(self, looks: Sequence[Look]) -> Look:
        """`Look.stack`, even if there is no image."""
        none = Look(np.zeros((0, len(self.class_names)), np.float32), np.zeros(0, np.float32))
        return Look.stack(looks) if looks else none._replace(box=np.zeros((0, 4), int))

    def probabilities(self, images: Images, iterations: int | None = None) -> np.ndarray:
        """Returns [T, N, classes]. T is the trained count unless `iterations` says otherwise."""
        every = Policy(tuple(range(count := self._count(iterations))))
        parts = scheduler.by_image(self.runtime, each_photo(images, self.pixels), every)
        found = [np.array([[x.probabilities for x in looks] for looks in part]) for part in parts]
        none = np.zeros((count, 0, len(self.class_names)), np.float32)
        return np.concatenate([none, *(x.swapaxes(0, 1) for x in found)], axis=1)

    def stream(self, images: Images, iterations: int | None = None) -> Iterator[Step]:
        """Yields each iteration's answers, computed when asked for. It holds all images' state."""
        count, macs = self._count(iterations), self.macs
        while len(macs) < count:
            macs.append(macs[-1] + (self.runtime.later_macs or 0))
        steps = scheduler.by_iteration(self.runtime, list(each_photo(images, self.pixels)), count)
        each = map(self._stacked, steps)
        return (Step.of(t + 1, macs[t], x, self.taxonomy) for t, x in enumerate(each))

    def classify(
        self,
        images: Images,
        *,
        max_drop: float | None = None,
        min_accuracy: float | None = None,
        max_macs: float | None = None,
        deadline: float | None = None,
        confidence: float = 0.9,
        min_confidence: float | None = None,
        unknown_rate: float = UNKNOWN_RATE,
        top: int = 1,
    ) -> Answers:
        """Answers once for each image: by default with the last iteration's class.

        Args:
          images: See the class.
          max_drop: Let confident images stop early, so that at most this share of the answers
            differ from the full model's. Top-1 then falls by no more. The call checks that on a
            random sample of its images. With too few, it rests on your calibration, or else runs
            them in full.
          min_accuracy: Give the class, else the group, else nothing, so that at least this share
            of the answers given is right.
          max_macs: Run only the iterations that fit in this many multiply-adds for an image.
          deadline: Seconds for the whole call. An iteration starts only if it would end in time,
            judging by the pace of the one before. The first always runs, and compiling counts.
          confidence: The chance, over the draw of the sample or of the calibration images, that
            the promises of `max_drop` and `min_accuracy` hold.
          min_confidence: Stop each image once its class is this probable. It promises nothing.
          unknown_rate: A model over a backbone gives no class to an image that is unlike its
            training images. This is the share of images of its own classes that it may turn away
            so. With 0, it turns none away.
          top: How many classes to list for each image in `Answers.top`.
        """
        request = Request(
            max_drop, min_accuracy, confidence, min_confidence, max_macs, unknown_rate, deadline
        )
        started = time.monotonic()
        (model := self.for_promises(request)).check(request)
        require_top(top)
        if deadline is not None:
            return model._by_deadline(images, request, started + deadline, top)
        if max_drop and not isinstance(images := as_job(images, self.pixels), Iterator):
            return model._as_one_job(images, request, top)
        pixels, policy = each_photo(images, self.pixels), model.policy(request)
        parts = answer_in_parts(model.runtime, pixels, self.taxonomy, policy, top)
        return Answers.join(list(parts), policy.promise)

    def _as_one_job(self, images: Any, request: Request, top: int) -> Answers:
        def read(positions: list[int]) -> Iterator[tuple[int, Photo]]:
            pixels = each_photo(map(images.__getitem__, positions), self.pixels)
            return zip(positions, pixels, strict=True)

        job = answer_job(self, len(images), read, request, top)
        parts = [*job.sample, *job.rest]
        order = np.argsort([position for positions, _ in parts for position in positions])
        return Answers.join([answers for _, answers in parts], job.policy.promise).take(order)

    def _by_deadline(self, images: Images, request: Request, end: float, top: int) -> Answers:
        pixels, costs = list(each_photo(images, self.pixels)), self.runtime.costs
        count, looks = scheduler.by_deadline(self.runtime, pixels, request.affordable(costs), end)
        try:
            policy = self._choose_policy(request._replace(deadline=None), costs, count)
        except CalibrationError:  # Time ran out before the model could keep its promise.
            policy = Policy((), answer_at=math.inf, unknown_rate=request.unknown_rate)
        policy = policy._replace(iterations=tuple(range(count)))
        exits = np.full(len(looks), count - 1)
        return Answers.of(exits, self._stacked(looks), self.taxonomy, policy, costs, top)

    def watch(
        self,
        source: Source,
        *,
        fps: float = FPS,
        max_age: float = MAX_AGE,
        max_macs: float | None = None,
        min_confidence: float | None = None,
        unknown_rate: float = UNKNOWN_RATE,
    ) -> Iterator[Sighting]:
        """Answers for each frame as it comes, and looks only when the scene has changed.

        Frames are not independent, so there is no `max_drop` or `min_accuracy`.

        Args:
          source: A video file, a folder of frames, or any iterable of images, which may be endless.
            An image may come as a pair of its time in seconds and itself.
          fps: The rate of images that come without a time.
          max_age: Look again after this many seconds, even if nothing seems to have changed.
          max_macs, min_confidence, unknown_rate: As for `classify`, on a frame that it looks at.
        """
        request = Request(
            max_macs=max_macs, min_confidence=min_confidence, unknown_rate=unknown_rate
        )
        frames, policy = each_frame(source, fps), self.policy(request)
        parts = self.runtime, self.pixels, self.taxonomy, policy
        return watch_frames(frames, *parts, max_age, max_macs)

    def check(self, request: Request) -> None:
        """Refuses, before any image is read, what no job could be promised."""
        request.check()
        self.policy(request._replace(max_drop=None))

    def policy(self, request: Request) -> Policy:
        """What keeps a request where no job checks itself. It refuses what cannot be promised."""
        request.check()
        require(
            self.runtime.knows_unknown or request.unknown_rate in (0, UNKNOWN_RATE),
            "This model cannot tell unknown images, so leave out unknown_rate. A model that this "
            "fbjax trains over a backbone can.",
        )
        count = request.affordable(costs := self.runtime.costs)
        return self._choose_policy(request._replace(deadline=None), costs, count)

    def evaluate(
        self,
        images: Images,
        labels: Labels | str | os.PathLike | None = None,
        *,
        max_drop: float | None = None,
        min_accuracy: float | None = None,
        max_macs: float | None = None,
        confidence: float = 0.9,
        min_confidence: float | None = None,
        unknown_rate: float = UNKNOWN_RATE,
    ) -> Evaluation:
        """Scores labelled images, and the options, which are those of `classify`.

        Args:
          images: A folder with a folder for each class, or any images if there are `labels`. If a
            folder has splits, its test split is scored, or else its validation split.
          labels: A CSV file of file and class, or a class name or index for each image. None is
            the label of an image that should be unknown.
        """
        request = Request(
            max_drop, min_accuracy, confidence, min_confidence, max_macs, unknown_rate
        )
        self.check(request)
        return evaluate_examples(
            self.for_promises(request), examples.labelled(images, labels, self), request
        )

    def calibrate(self, images: Images, labels: Labels | None = None) -> None:
        """Replaces the calibration, using images that the model never trained on.

        It backs `min_accuracy`, and `max_drop` where a call has too few images to check itself.
        `labels` is as for `evaluate`. A folder with a folder for each class needs none, and nor
        does `max_drop`. `save` keeps the result.
        """
        if labels is not None:
            source = examples.labelled(images, labels, self)
        elif isinstance(images, str | os.PathLike) and Path(images).is_dir():
            source = examples.maybe_labelled(images_to_use(Path(images), videos=True), self)
        else:
            source = examples.in_order(images, None, self.pixels)
        self.calibration = calibration_on(self, source)

    @property
    def calibration(self) -> Calibration | None:
        """What its promises rest on."""
        return self._calibration

    @calibration.setter
    def calibration(self, calibration: Calibration | None) -> None:
        if calibration and calibration.other_precision != (calibration.precision != self.precision):
            calibration = calibration._replace(other_precision=not calibration.other_precision)
        self._calibration = calibration
        self._choose_policy = functools.lru_cache(functools.partial(choose_policy, calibration))

    def save(self, folder: str | Path) -> None:
        """Writes a folder for `fbjax.load`. It replaces a saved model there, and nothing else."""
        write_model(folder, self.to_bundle())

    def to_bundle(self) -> Bundle:
        """What `save` writes."""
        return merge_bundles(
            Bundle({"kind": self.KIND, "taxonomy": dataclasses.asdict(self.taxonomy)}, {}),
            pack_network(self.network, self.variables, self.pixels),
            pack_calibration(self.calibration),
            self.trained_on.pack(),
        )

    @classmethod
    def _restore(cls, bundle: Bundle, folder: Path, module: nn.Module | None) -> "Classifier":
        taxonomy = restore_taxonomy(Taxonomy, bundle.description["taxonomy"])
        pixels = from_dict(PixelFormat, bundle.description["pixels"])
        network, variables = unpack_network(bundle, folder, len(taxonomy.class_names), module)
        records = unpack_calibration(bundle), TrainedOn.unpack(bundle)
        return cls(network, taxonomy, pixels, variables, *records)
