"""A trained image classifier that can answer early, coarsely, or within a budget."""

import collections
import copy
import dataclasses
import functools
import itertools
import logging
import math
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import ClassVar

import flax.linen as nn
import numpy as np

from fbjax import storage
from fbjax.classification import evaluation, examples
from fbjax.classification.answers import Answers, Step, require_top
from fbjax.classification.calibration import Outcomes
from fbjax.classification.evaluation import Evaluation
from fbjax.classification.examples import Example, Examples, Labels
from fbjax.classification.pipeline import run_iterations
from fbjax.classification.policy import Calibration, Costs, Policy, Request, choose_policy
from fbjax.classification.predictions import Predictions
from fbjax.classification.provenance import TrainedOn
from fbjax.classification.saved import SavedClassifier, pack_calibration
from fbjax.classification.stepper import Batch, Stepper
from fbjax.classification.taxonomy import Taxonomy
from fbjax.data.array_cache import image_key
from fbjax.data.image_files import find_images
from fbjax.data.inputs import Images, each_image
from fbjax.data.pixels import PixelFormat
from fbjax.errors import CalibrationError, DataError, require, some_of
from fbjax.networks import cost
from fbjax.networks.architecture import Architecture
from fbjax.networks.building import NetworkSpec, build_network
from fbjax.networks.protocol import StepNetwork, Variables
from fbjax.networks.saving import pack_network

_log = logging.getLogger(__name__)


class Classifier:
    """Made by `fbjax.load`.

    Its methods take one image, a list of them, a folder, or uint8 [N, H, W, 3]. An image is a path,
    a file's bytes, an open file, a Pillow image or uint8 [H, W, 3]. Each is cropped or stretched to
    a square, as in training.

    Attributes:
      architecture: The settings of a built-in network. None for a network of your own, or for
        one over a pretrained backbone.
      taxonomy, pixels: Its classes, and the form of its input.
    """

    KIND: ClassVar[str] = "classifier"

    def __init__(
        self,
        spec: NetworkSpec,
        taxonomy: Taxonomy,
        pixels: PixelFormat,
        variables: Variables,
        calibration: Calibration | None = None,
        trained_on: TrainedOn | None = None,
    ):
        self.architecture = spec if isinstance(spec, Architecture) else None
        self.taxonomy, self.pixels = taxonomy, pixels
        self.network = build_network(spec, len(taxonomy.class_names))
        self._spec, self._variables, self._calibration = spec, variables, calibration
        self._trained_on = trained_on or TrainedOn()
        self._start(self.network)

    def _start(self, network: StepNetwork) -> None:
        self._stepper = Stepper(network, self._variables, self.pixels)
        self._policy = functools.lru_cache(self._choose_policy)

    def with_precision(self, precision: str) -> "Classifier":
        """The same model, with its products in 'float32' or 'bfloat16'. Sums stay in float32.

        bfloat16 is faster where the hardware has it, and changes a few answers. It is not saved.
        """
        known = precision in ("float32", "bfloat16")
        require(known, f"precision must be float32 or bfloat16, not {precision!r}.")
        other = copy.copy(self)
        other._start(self.network.with_precision(precision))
        return other

    @property
    def variables(self) -> Variables:
        """The Flax variables, to read."""
        return self._variables

    @property
    def weights_checksum(self) -> str:
        """Identifies the variables."""
        return storage.checksum(self._variables)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes, in the order of the probabilities."""
        return self.taxonomy.class_names

    @property
    def macs(self) -> list[int]:
        """Multiply-adds for one image up to the end of each iteration."""
        return self._stepper.macs

    @property
    def costs(self) -> Costs:
        """The work of each iteration, and whether any can be skipped."""
        return Costs(tuple(self.macs), self.network.skippable)

    def _count(self, iterations: int | None) -> int:
        if iterations is None:
            return self.network.iterations
        require(iterations >= 1, f"iterations must be at least 1, not {iterations}.")
        require(
            self.network.repeats_from is not None or iterations <= self.network.iterations,
            f"This network ends after {self.network.iterations} predictions.",
        )
        return iterations

    def probabilities(self, images: Images, iterations: int | None = None) -> np.ndarray:
        """Returns [T, N, classes]. T is the trained count unless `iterations` says otherwise."""
        count = self._count(iterations)
        parts = self._every_iteration(each_image(images, self.pixels), count)
        return np.concatenate([np.zeros((count, 0, len(self.class_names)), "f"), *parts], axis=1)

    def _every_iteration(self, images: Iterable[np.ndarray], count: int) -> Iterator[np.ndarray]:
        """Probabilities [T, n, classes], for a few images at a time."""
        parts = run_iterations(self._stepper, images, range(count), math.inf)
        return (np.array(part).swapaxes(0, 1) for part in parts)

    def _iterate(self, batches: list[Batch], count: int) -> Iterator[np.ndarray]:
        for iteration in range(count):
            chunks = [np.zeros((0, len(self.class_names)), np.float32)]
            for index, batch in enumerate(batches):
                batches[index], probabilities = self._stepper.step(batch, iteration)
                chunks.append(probabilities)
            yield np.concatenate(chunks)

    def stream(self, images: Images, iterations: int | None = None) -> Iterator[Step]:
        """Yields each iteration's answers, computed when asked for. It holds all images' state."""
        count = self._count(iterations)
        macs = self.macs
        if count > len(macs):
            macs = cost.count_macs(self.network, self.pixels.side, count)
        batches = list(self._stepper.batches(each_image(images, self.pixels)))
        return (
            Step.of(t + 1, macs[t], probabilities, self.taxonomy)
            for t, probabilities in enumerate(self._iterate(batches, count))
        )

    def classify(
        self,
        images: Images,
        *,
        max_drop: float | None = None,
        min_accuracy: float | None = None,
        max_macs: float | None = None,
        deadline: float | None = None,
        confidence: float = 0.9,
        on_average: bool = False,
        min_confidence: float | None = None,
        top: int = 1,
    ) -> Answers:
        """Answers once for each image: by default with the last iteration's class.

        Args:
          images: See the class.
          max_drop: Let confident images stop early, losing at most this much top-1 accuracy.
          min_accuracy: Give the class, else the group, else nothing, so that at least this share
            of the answers given is right.
          max_macs: Run only the iterations that fit in this many multiply-adds for an image.
          deadline: Seconds for the whole call. An iteration starts only if it would end in time,
            judging by the pace of the one before. The first always runs, and compiling counts.
          confidence: The chance, over the draw of the calibration images, that the promises of
            `max_drop` and `min_accuracy` hold for images like them.
          on_average: Promise `max_drop` only on average over that draw, which takes far fewer
            images. A model that was calibrated by cross-validation needs this for any promise.
          min_confidence: Stop each image once its class is this probable. It promises nothing.
          top: How many classes to list for each image in `Answers.top`.
        """
        request = Request(
            max_drop, min_accuracy, confidence, on_average, min_confidence, max_macs, deadline
        )
        if deadline is not None:
            return self._by_deadline(images, request, top)
        parts = list(self.answer_in_parts(images, request, top))
        return Answers.join(parts, self.policy(request).promise)

    def policy(self, request: Request) -> Policy:
        """The iterations and thresholds that keep a request."""
        request.check()
        return self._policy(request._replace(deadline=None), request.affordable(self.costs))

    def _choose_policy(self, request: Request, count: int) -> Policy:
        return choose_policy(request, self.calibration, self.costs, count)

    def answer_in_parts(self, images: Images, request: Request, top: int) -> Iterator[Answers]:
        """`classify` without a deadline. It yields the answers in order, as they are ready."""
        require_top(top)
        policy, pixels = self.policy(request), each_image(images, self.pixels)

        def answer(part: list[list[np.ndarray]]) -> Answers:
            ran = np.array([policy.iterations[len(rows) - 1] + 1 for rows in part])
            last = np.stack([rows[-1] for rows in part])
            return Answers.of(ran, last, self.taxonomy, policy, self.costs, top)

        return map(answer, run_iterations(self._stepper, pixels, policy.iterations, policy.stop_at))

    def _by_deadline(self, images: Images, request: Request, top: int) -> Answers:
        ends = time.monotonic() + (request.deadline or 0)
        require_top(top)
        self.policy(request)  # It refuses what cannot be promised, before any work.
        batches = list(self._stepper.batches(each_image(images, self.pixels)))
        each = np.diff([0, *self.macs, self.macs[-1]])
        before, count = time.monotonic(), 0
        for probabilities in self._iterate(batches, request.affordable(self.costs)):  # noqa: B007
            now, count = time.monotonic(), count + 1
            if now + (now - before) * each[count] / each[count - 1] > ends:
                break
            before = now
        try:
            policy = self._policy(request._replace(deadline=None), count)
        except CalibrationError:  # Time ran out before the model could keep its promise.
            policy = Policy((), answer_at=math.inf)
        policy, ran = policy._replace(iterations=tuple(range(count))), len(probabilities)
        return Answers.of(
            np.full(ran, count), probabilities, self.taxonomy, policy, self.costs, top
        )

    def _score(self, each: Iterator[Example]) -> Iterator[tuple[list[Example], np.ndarray]]:
        """A few at a time, with their probabilities [T, n, classes]."""
        each, ahead = itertools.tee(each)
        for part in self._every_iteration((x.image for x in ahead), self.network.iterations):
            yield list(itertools.islice(each, part.shape[1])), part

    def evaluate(
        self,
        images: Images,
        labels: Labels | str | os.PathLike | None = None,
        *,
        max_drop: float | None = None,
        min_accuracy: float | None = None,
        max_macs: float | None = None,
        confidence: float = 0.9,
        on_average: bool = False,
        min_confidence: float | None = None,
    ) -> Evaluation:
        """Scores labelled images, and the options, which are those of `classify`.

        Args:
          images: A folder with a folder for each class, or any images if there are `labels`. If a
            folder has splits, its test split is scored, or else its validation split.
          labels: A CSV file of file and class, or a class name or index for each image.
        """
        request = Request(max_drop, min_accuracy, confidence, on_average, min_confidence, max_macs)
        policy = self.policy(request)
        source = examples.labelled(images, labels, self.class_names, self.pixels)
        parts, files, keys = [], list[str | None](), list[int]()
        for batch, probabilities in self._score(source.each):
            truth = np.array([example.label for example in batch])
            parts.append(Predictions.of(probabilities, truth, self.taxonomy))
            files += (example.file for example in batch)
            keys += (image_key(example.image) for example in batch)
        if not parts:
            raise DataError(f"There is no image to score. {some_of(source.skipped, 1)}".strip())
        among = functools.partial(np.isin, np.array(keys, np.uint64))
        if trained_on := int(among(self._trained_on.pixels).sum()):
            _log.warning(
                "Warning: the model trained on %d of these images, so its scores are too high.",
                trained_on,
            )
        if policy.promise and self.calibration and (used := among(self.calibration.keys).sum()):
            _log.warning(
                "Warning: %d of these images calibrated the model, so they cannot test a promise.",
                used,
            )
        found = Predictions.join(parts)
        return Evaluation(
            **evaluation.accuracy(found, bool(self.taxonomy.group_names)),
            **evaluation.under_policy(found, files, self.class_names, request, policy, self.costs),
            trained_on=trained_on,
            skipped=source.skipped,
        )

    def calibrate(self, images: Images, labels: Labels | None = None) -> None:
        """Replaces the calibration, using images that the model never trained on.

        `labels` is as for `evaluate`. A folder with a folder for each class needs none. Without
        labels, the model can promise `max_drop` but not `min_accuracy`. `save` keeps the result.
        """
        if labels is not None:
            source = examples.labelled(images, labels, self.class_names, self.pixels)
        elif isinstance(images, str | os.PathLike) and Path(images).is_dir():
            files = find_images(Path(images))
            source = examples.maybe_labelled(files, self.class_names, self.pixels)
        else:
            source = examples.in_order(images, None, self.pixels)
        self.calibrate_on(source)

    def calibrate_on(self, source: Examples) -> None:
        """`calibrate`, on images that are ready to read."""
        known, counts = set(self._trained_on.pixels.tolist()), collections.Counter[int]()

        def is_new(example: Example) -> bool:
            counts[key := image_key(example.image)] += 1
            return key not in known

        parts, labelled = [], False
        for batch, probabilities in self._score(filter(is_new, source.each)):
            labelled = batch[0].label is not None
            truth = np.array([x.label for x in batch]) if labelled else probabilities[-1].argmax(-1)
            parts.append(Outcomes.of(probabilities, truth, self.taxonomy))
        for line in source.skipped:
            _log.warning("Skipped: %s", line)
        seen = sum(counts.pop(key) for key in counts.keys() & known)
        if not parts:
            found = f"it was trained on all {seen:,} of these" if seen else "got none"
            raise DataError(f"Calibration needs images that are new to the model, and {found}.")
        if seen:
            _log.warning("Warning: left out %d images that the model trained on.", seen)
        if copies := counts.total() - len(counts):
            _log.warning(
                "Warning: %d of the images are copies of others. A promise needs independent ones.",
                copies,
            )
        keys = np.fromiter(counts, np.uint64)
        self.calibration = Calibration(Outcomes.join(parts), labelled, keys=keys)

    @property
    def calibration(self) -> Calibration | None:
        """What its promises rest on."""
        return self._calibration

    @calibration.setter
    def calibration(self, calibration: Calibration | None) -> None:
        self._calibration = calibration
        self._policy.cache_clear()

    def save(self, folder: str | Path) -> None:
        """Writes a folder for `fbjax.load`. It replaces a saved model there, and nothing else."""
        storage.write_model(Path(folder), self.to_bundle())

    def to_bundle(self) -> storage.Bundle:
        """What `save` writes."""
        network, arrays = pack_network(self._spec, self.network, self.variables, self.pixels.side)
        calibration, keys = pack_calibration(self._calibration), self._trained_on._asdict()
        description = {
            "kind": self.KIND,
            "network": network,
            "taxonomy": dataclasses.asdict(self.taxonomy),
            "pixels": dataclasses.asdict(self.pixels),
            **calibration.description,
            "trained_on_more": keys.pop("partial"),
        }
        arrays |= {f"trained_on.{name}": x for name, x in keys.items() if len(x)}
        return storage.Bundle(description, {**arrays, **calibration.arrays})

    @classmethod
    def from_saved(cls, saved: SavedClassifier, module: nn.Module | None) -> "Classifier":
        """`module` is the user's own network, if the model was trained with one."""
        classes = len(saved.taxonomy.class_names)
        spec, variables = saved.network.restore(module, classes, saved.pixels.side)
        return cls(
            spec, saved.taxonomy, saved.pixels, variables, saved.calibration, saved.trained_on
        )

    @classmethod
    def _restore(
        cls, bundle: storage.Bundle, folder: Path, network: nn.Module | None
    ) -> "Classifier":
        return cls.from_saved(SavedClassifier.read(bundle, folder), network)
