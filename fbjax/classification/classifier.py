"""A trained image classifier that can answer early, coarsely, or within a budget."""

import dataclasses
import functools
import logging
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import numpy as np

from fbjax import storage
from fbjax.classification.answers import Answers, Step
from fbjax.classification.calibration import Outcomes
from fbjax.classification.policy import Calibration, Costs, Policy, Request, choose_policy
from fbjax.classification.provenance import TrainedOn
from fbjax.classification.stepper import Batch, Stepper
from fbjax.classification.taxonomy import Taxonomy
from fbjax.data.array_cache import image_key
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

_log = logging.getLogger(__name__)


class Classifier:
    """Made by `fbjax.load`.

    Its methods take images as uint8 [N, H, W, 3], as a list of paths or of uint8 [H, W, 3]
    arrays, or as one file or folder. Each is cropped or stretched to a square, as in training.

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
        self._stepper = Stepper(self.network, variables, pixels)
        self._policy = functools.lru_cache(self._choose_policy)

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
        return cost.count_macs(self.network, self.pixels.side, variables=self._variables)

    @property
    def _costs(self) -> Costs:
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
        """
        started = time.monotonic()
        shares = {"max_drop": max_drop, "min_accuracy": min_accuracy, "confidence": confidence}
        for name, share in shares.items():
            require(share is None or 0 < share < 1, f"{name} must be between 0 and 1, not {share}.")
        require(
            min_confidence is None or 0 <= min_confidence <= 1,
            f"min_confidence must be from 0 to 1, not {min_confidence}.",
        )
        require(
            min_confidence is None or (max_drop is None and deadline is None),
            "min_confidence decides when to stop, so it cannot go with max_drop or a deadline.",
        )
        require(
            not on_average or max_drop or min_accuracy,
            "on_average weakens a promise, so it needs max_drop or min_accuracy.",
        )
        require(deadline is None or deadline >= 0, f"deadline must be 0 or more, not {deadline}.")
        require(
            max_drop is None or (max_macs is None and deadline is None),
            "max_drop may need every iteration, so it cannot go with max_macs or a deadline.",
        )
        count, costs = self.network.iterations, self._costs
        if max_macs is not None:
            alone = [costs.along(costs.to_reach(t))[t] for t in range(count)]
            in_turn = deadline is not None or min_confidence is not None
            count = sum(macs <= max_macs for macs in (self.macs if in_turn else alone))
            require(count, f"max_macs={max_macs:g} is below one iteration's {self.macs[0]:,}.")

        request = Request(max_drop, min_accuracy, confidence, on_average, min_confidence)
        policy, pixels = self._policy(request, int(count)), each_image(images, self.pixels)
        if deadline is None:
            stopped = self._stepper.exit_early(pixels, policy.stop_at, policy.iterations)
            return Answers.gather(stopped, self.taxonomy, policy, costs)

        steps = self._iterate(list(self._stepper.batches(pixels)), count)
        each = np.diff([0, *self.macs, self.macs[-1]])
        before, count = time.monotonic(), 0
        for probabilities in steps:  # noqa: B007 - The last one is the answer.
            now, count = time.monotonic(), count + 1
            if now + (now - before) * each[count] / each[count - 1] > started + deadline:
                break
            before = now
        try:
            policy = self._policy(request, count)._replace(iterations=tuple(range(count)))
        except CalibrationError:  # Time ran out before the model could keep its promise.
            policy = Policy(tuple(range(count)), answer_at=math.inf)
        last = (np.arange(len(probabilities)), count, probabilities)
        return Answers.gather([last], self.taxonomy, policy, costs)

    def _choose_policy(self, request: Request, count: int) -> Policy:
        return choose_policy(request, self._calibration, self._costs, count)

    def calibrate(
        self, images: Images, labels: Sequence[int | str] | np.ndarray | None = None
    ) -> None:
        """Replaces the calibration, using images that the model never trained on.

        `labels` holds class names or indices. Without them, the model can promise `max_drop` but
        not `min_accuracy`. `save` keeps the result.
        """
        truth = None if labels is None else self._label_indices(labels)
        keys: list[int] = []

        def noting_keys() -> Iterator[np.ndarray]:
            for image in each_image(images, self.pixels):
                keys.append(image_key(image))
                yield image

        probabilities = self.probabilities(noting_keys())
        if truth is not None and len(truth) != len(keys):
            raise DataError(
                f"Calibration needs one label for each image, and got {len(truth)} for {len(keys)}."
            )
        new = ~np.isin(np.array(keys, np.uint64), self._trained_on.pixels)
        if not new.any():
            found = f"it was trained on all {len(keys):,} of these" if keys else "got none"
            raise DataError(f"Calibration needs images that are new to the model, and {found}.")
        if not new.all():
            _log.warning("Warning: left out %d images that the model trained on.", (~new).sum())
        targets = probabilities[-1].argmax(-1) if truth is None else truth
        outcomes = Outcomes.of(probabilities[:, new], targets[new], self.taxonomy)
        self._calibration = Calibration(outcomes, labelled=truth is not None)
        self._policy.cache_clear()

    def _label_indices(self, labels: Sequence[int | str] | np.ndarray) -> np.ndarray:
        index: dict[Any, int] = {i: i for i in range(len(self.class_names))}
        index |= {display_name(name): i for i, name in enumerate(self.class_names)}
        given = [
            display_name(x) if isinstance(x, str) else x for x in np.asarray(labels, object).flat
        ]
        if unknown := [label for label in given if label not in index]:
            raise DataError(f"The label {unknown[0]!r} is not one of this model's classes.")
        return np.array([index[label] for label in given], int)

    def save(self, folder: str | Path) -> None:
        """Writes a folder for `fbjax.load`. It replaces a saved model there, and nothing else."""
        network, arrays = pack_network(self._spec, self.network, self.variables, self.pixels.side)
        description = {
            "kind": self.KIND,
            "network": network,
            "taxonomy": dataclasses.asdict(self.taxonomy),
            "pixels": dataclasses.asdict(self.pixels),
        }
        if self._calibration:
            about = self._calibration._asdict()
            arrays |= storage.flatten_by_name({"outcomes": about.pop("outcomes")})
            description["calibration"] = about
        keys = self._trained_on._asdict()
        description["trained_on_more"] = keys.pop("partial")
        arrays |= {f"trained_on.{name}": x for name, x in keys.items() if len(x)}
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
    calibration: Calibration | None
    trained_on: TrainedOn

    @classmethod
    def read(cls, bundle: storage.Bundle, folder: Path) -> "SavedClassifier":
        """Parses a model's contents."""
        saved, arrays = bundle.description, dict(bundle.arrays)
        kept = [arrays.pop(key) for x in Outcomes._fields if (key := f"outcomes.{x}") in arrays]
        keys = {x: arrays.pop(k) for x in TrainedOn._fields if (k := f"trained_on.{x}") in arrays}
        return cls(
            SavedNetwork.read(storage.Bundle(saved, arrays), folder),
            Taxonomy._restore(saved["taxonomy"]),
            from_dict(PixelFormat, saved["pixels"]),
            Calibration(Outcomes(*kept), **saved.get("calibration", {})) if kept else None,
            TrainedOn(**keys, partial=saved.get("trained_on_more", False)),
        )

    def restore(self, module: nn.Module | None) -> Classifier:
        """The model. `module` is the user's own network, if it was trained with one."""
        classes = len(self.taxonomy.class_names)
        spec, variables = self.network.restore(module, classes, self.pixels.side)
        return Classifier(
            spec, self.taxonomy, self.pixels, variables, self.calibration, self.trained_on
        )
