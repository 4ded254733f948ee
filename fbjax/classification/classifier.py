"""A trained image classifier that can answer early, coarsely, or within a budget."""

import dataclasses
import functools
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import numpy as np

from fbjax import storage
from fbjax.classification.answers import Answers, Step
from fbjax.classification.calibration import Outcomes, answer_threshold, exit_threshold
from fbjax.classification.stepper import Batch, Stepper
from fbjax.classification.taxonomy import Taxonomy
from fbjax.data.image_files import display_name
from fbjax.data.inputs import Images, each_image
from fbjax.data.pixels import PixelFormat
from fbjax.errors import CalibrationError, DataError, require
from fbjax.networks import cost
from fbjax.networks.architecture import Architecture
from fbjax.networks.building import NetworkSpec, build_network
from fbjax.networks.protocol import Variables
from fbjax.networks.saving import SavedNetwork, pack_network
from fbjax.settings import from_dict


class Classifier:
    """Made by `fbjax.load`.

    Its methods take images as uint8 [N, H, W, 3], as a list of paths or of uint8 [H, W, 3]
    arrays, or as one file or folder. Each is cropped to its central square and resized, or for a
    Cars model stretched.

    Attributes:
      architecture: The settings of a built-in network, or None for a network of your own.
      taxonomy, pixels: Its classes, and the form of its input.
    """

    KIND: ClassVar[str] = "classifier"

    def __init__(
        self,
        spec: NetworkSpec,
        taxonomy: Taxonomy,
        pixels: PixelFormat,
        variables: Variables,
        outcomes: Outcomes | None = None,
    ):
        self.architecture = spec if isinstance(spec, Architecture) else None
        self.taxonomy, self.pixels = taxonomy, pixels
        self.network = build_network(spec, len(taxonomy.class_names))
        self._spec, self._variables, self._outcomes = spec, variables, outcomes
        self._stepper = Stepper(self.network, variables, pixels)
        self._thresholds = functools.lru_cache(self._find_thresholds)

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

    @functools.cached_property
    def macs(self) -> list[int]:
        """Multiply-adds for one image up to the end of each iteration."""
        return cost.count_macs(self.network, self.pixels.size)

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
        chunks = [np.zeros((count, 0, len(self.class_names)), np.float32)]
        for batch in self._stepper.batches(each_image(images, self.pixels)):
            chunks.append(np.stack(list(self._iterate([batch], count))))
        return np.concatenate(chunks, axis=1)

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
            macs = cost.count_macs(self.network, self.pixels.size, count)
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
    ) -> Answers:
        """Answers once for each image: by default with its class after every iteration.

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
        """
        started = time.monotonic()
        shares = {"max_drop": max_drop, "min_accuracy": min_accuracy, "confidence": confidence}
        for name, share in shares.items():
            require(share is None or 0 < share < 1, f"{name} must be between 0 and 1, not {share}.")
        require(deadline is None or deadline >= 0, f"deadline must be 0 or more, not {deadline}.")
        require(
            max_drop is None or (max_macs is None and deadline is None),
            "max_drop may need every iteration, so it cannot go with max_macs or a deadline.",
        )
        count = self.network.iterations
        if max_macs is not None:
            count = sum(macs <= max_macs for macs in self.macs)
            require(count, f"max_macs={max_macs:g} is below one iteration's {self.macs[0]:,}.")

        stop_at, answer_at = self._thresholds(max_drop, min_accuracy, confidence, count)
        pixels = each_image(images, self.pixels)
        if deadline is None:
            stopped = self._stepper.exit_early(pixels, stop_at, count)
            return Answers.gather(stopped, self.taxonomy, answer_at)

        steps = self._iterate(list(self._stepper.batches(pixels)), count)
        costs = np.diff([0, *self.macs, self.macs[-1]])
        before, count = time.monotonic(), 0
        for probabilities in steps:  # noqa: B007 - The last one is the answer.
            now, count = time.monotonic(), count + 1
            if now + (now - before) * costs[count] / costs[count - 1] > started + deadline:
                break
            before = now
        try:
            _, answer_at = self._thresholds(None, min_accuracy, confidence, count)
        except CalibrationError:  # Time ran out before the model could keep its promise.
            answer_at = math.inf
        last = (np.arange(len(probabilities)), count, probabilities)
        return Answers.gather([last], self.taxonomy, answer_at)

    def _find_thresholds(
        self, max_drop: float | None, min_accuracy: float | None, confidence: float, count: int
    ) -> tuple[float, float]:
        """The confidence at which an image stops, and that at which an answer is given."""
        if max_drop is None and min_accuracy is None:
            return math.inf, 0
        if self._outcomes is None:
            raise CalibrationError(
                "This model has no calibration. Call `calibrate`, or train with a "
                "--calibration_share above 0."
            )
        for_exit = for_answers = Outcomes(*(x[:count] for x in self._outcomes))
        parts = (max_drop is not None) + (min_accuracy is not None)
        if parts == 2:  # The second test must not see the images that chose the first threshold.
            for_exit, for_answers = for_exit.halves()
        each, stop_at = 1 - (1 - confidence) / parts, math.inf
        if max_drop is not None:
            stop_at = exit_threshold(for_exit, max_drop, each, parts)
        if min_accuracy is None:
            return stop_at, 0
        return stop_at, answer_threshold(for_answers.at_exit(stop_at), min_accuracy, each, parts)

    def calibrate(self, images: Images, labels: Sequence[int | str] | np.ndarray) -> None:
        """Replaces the calibration, using images that the model never trained on.

        `labels` holds class names or indices. `save` keeps the result.
        """
        index: dict[Any, int] = {i: i for i in range(len(self.class_names))}
        index |= {display_name(name): i for i, name in enumerate(self.class_names)}
        given = [
            display_name(x) if isinstance(x, str) else x for x in np.asarray(labels, object).flat
        ]
        if unknown := [label for label in given if label not in index]:
            raise DataError(f"The label {unknown[0]!r} is not one of this model's classes.")
        probabilities = self.probabilities(images)
        if not given or probabilities.shape[1] != len(given):
            raise DataError(
                f"Calibration needs one label for each image, and got {len(given)} for "
                f"{probabilities.shape[1]}."
            )
        indices = np.array([index[label] for label in given])
        self._outcomes = Outcomes.of(probabilities, indices, self.taxonomy)
        self._thresholds.cache_clear()

    def save(self, folder: str | Path) -> None:
        """Writes a folder for `fbjax.load`. It replaces a saved model there, and nothing else."""
        network, arrays = pack_network(self._spec, self.network, self.variables, self.pixels.size)
        description = {
            "kind": self.KIND,
            "network": network,
            "taxonomy": dataclasses.asdict(self.taxonomy),
            "pixels": dataclasses.asdict(self.pixels),
        }
        arrays |= storage.flatten_by_name({"outcomes": self._outcomes})
        storage.write_model(Path(folder), storage.Bundle(description, arrays))

    @classmethod
    def _restore(
        cls, bundle: storage.Bundle, folder: Path, network: nn.Module | None
    ) -> "Classifier":
        return SavedClassifier.read(bundle, folder).restore(network)


class SavedClassifier(NamedTuple):
    """What `Classifier.save` wrote. Reading it needs no network, so any can be fine-tuned."""

    network: SavedNetwork
    taxonomy: Taxonomy
    pixels: PixelFormat
    outcomes: Outcomes | None

    @classmethod
    def read(cls, bundle: storage.Bundle, folder: Path) -> "SavedClassifier":
        """Parses a model's contents."""
        saved, arrays = bundle.description, dict(bundle.arrays)
        kept = [arrays.pop(key) for x in Outcomes._fields if (key := f"outcomes.{x}") in arrays]
        return cls(
            SavedNetwork.read(storage.Bundle(saved, arrays), folder),
            from_dict(Taxonomy, saved["taxonomy"]),
            from_dict(PixelFormat, saved["pixels"]),
            Outcomes(*kept) if kept else None,
        )

    def restore(self, module: nn.Module | None) -> Classifier:
        """The model. `module` is the user's own network, if it was trained with one."""
        classes = len(self.taxonomy.class_names)
        spec, variables = self.network.restore(module, classes, self.pixels.size)
        return Classifier(spec, self.taxonomy, self.pixels, variables, self.outcomes)
