"""The classifier that `fbjax.load` gives: it also has backbones, folders of photos, and video."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import flax.linen as nn
from flax import traverse_util

from fbjax.classification.model import TrainedClassifier
from fbjax.data.folder_tree import images_to_use
from fbjax.data.inputs import Images
from fbjax.deploy.availability import prefers_openvino, require_openvino
from fbjax.inference.early_exit.request import UNKNOWN_RATE, Request
from fbjax.inference.early_exit.runtime import Runtime
from fbjax.inference.jax_runtime import JaxRuntime
from fbjax.networks.image_network import ImageNetwork
from fbjax.networks.protocol import Variables
from fbjax.networks.saving import saved_variables
from fbjax.photos.backbones.checkpoint import own_classifier
from fbjax.photos.backbones.multiscale import MultiScaleConfig, MultiScaleNetwork
from fbjax.photos.evaluation import examples
from fbjax.photos.evaluation.calibration import calibration_on
from fbjax.photos.evaluation.evaluation import Evaluation, evaluate_examples
from fbjax.photos.evaluation.examples import Labels
from fbjax.photos.graphs.backbones import has_graph
from fbjax.photos.graphs.openvino_runtime import OpenVinoRuntime
from fbjax.photos.video.frame_sources import FPS, Source, each_frame
from fbjax.photos.video.sightings import Sighting, watch_frames
from fbjax.photos.video.watching import MAX_AGE
from fbjax.storage.arrays import flatten_by_name
from fbjax.storage.bundles import Bundle
from fbjax.system.errors import require


class Classifier(TrainedClassifier):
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

    def _runtime(self, precision: str | None) -> Runtime:
        network, variables, int8 = self.network, self._variables, precision == "int8"
        if not isinstance(network, MultiScaleNetwork):
            return super()._runtime(precision)
        if int8:
            require_openvino("int8")
        in_openvino = int8 or (precision != "bfloat16" and prefers_openvino())
        if in_openvino and has_graph(network.config.backbone, variables):
            return OpenVinoRuntime(network, variables, self.pixels, int8)
        require(not int8, "int8 is for a model over a pretrained backbone, of under 1.8 GB.")
        network = network.with_precision(precision) if precision else network
        return JaxRuntime(network, variables, self.pixels, network.config.knows_unknown)

    def for_promises(self, request: Request | None = None) -> Self:
        """The model that keeps a request, or any. In int8, its last answer is the float32 one."""
        promises = request is None or request.max_drop or request.min_accuracy
        if not (promises and isinstance(self.runtime, OpenVinoRuntime) and self.runtime.in_int8):
            return self
        runtime = self.runtime.ending_exactly()
        other = self.with_runtime(runtime)
        if not runtime.in_int8:  # The last look needs all the others.
            other.precision, other.calibration = "float32", self.calibration
        return other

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

    @classmethod
    def _unpack_network(
        cls, bundle: Bundle, folder: Path, classes: int, module: nn.Module | None
    ) -> tuple[ImageNetwork, Variables]:
        saved = bundle.description["network"]
        if saved["kind"] != MultiScaleConfig.KIND:
            return super()._unpack_network(bundle, folder, classes, module)
        require(module is None, f"{folder} holds a built-in network. Load it without `network`.")
        config, arrays = MultiScaleConfig.from_json(saved["config"]), saved_variables(bundle)
        if "download" in saved:  # A shipped model, too large to ship whole.
            arrays |= flatten_by_name({"params": own_classifier(config, **saved["download"])})
        return MultiScaleNetwork(config, classes), traverse_util.unflatten_dict(arrays, sep=".")
