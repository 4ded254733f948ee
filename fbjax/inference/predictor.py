"""Answering for images: early, coarsely, or within a budget."""

import copy
import functools
import logging
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np

from fbjax.data.inputs import Images, as_job, each_photo, network_input
from fbjax.data.pixels import PixelFormat
from fbjax.inference.answers import Answers, Step, answer_in_parts, require_top
from fbjax.inference.early_exit import scheduler
from fbjax.inference.early_exit.promises import Calibration, choose_policy
from fbjax.inference.early_exit.request import UNKNOWN_RATE, Request
from fbjax.inference.early_exit.rules import DefaultExit, Policy
from fbjax.inference.early_exit.runtime import Photo, Runtime, StepOutput
from fbjax.inference.jobs import answer_job
from fbjax.inference.taxonomy import Taxonomy
from fbjax.system.errors import CalibrationError, require

_log = logging.getLogger(__name__)


class Predictor:
    """What answers for a classifier. It knows nothing of the network but its runtime.

    Attributes:
      runtime: What runs the iterations.
      taxonomy, pixels: The classes, and the form of the input.
      default_exit: How it runs with no option. If None, every image runs in full.
      stable_iterations: How many iterations kept its accuracy when training tried more. It is None
        if that was not measured.
    """

    def __init__(
        self,
        runtime: Runtime,
        taxonomy: Taxonomy,
        pixels: PixelFormat,
        calibration: Calibration | None = None,
    ):
        self.runtime, self.taxonomy, self.pixels = runtime, taxonomy, pixels
        self.precision = "float32"
        self.default_exit: DefaultExit | None = None
        self.stable_iterations: int | None = None
        self._has_warned = False
        self.calibration = calibration

    def with_runtime(self, runtime: Runtime) -> Self:
        """The same model, with its iterations run by another runtime."""
        other = copy.copy(self)
        other.runtime = runtime
        return other

    def for_request(self, request: Request | None = None) -> Self:
        """The model in the precision that suits a request. With none, it can keep any promise."""
        return self

    def preprocess(self, images: Images) -> jax.Array:
        """The network's input for these images: float32 [N, size, size, 3], centred and scaled.

        It is what a `FeedbackNetwork` needs with this model's `variables`. For a uint8 batch of
        the right size, it also works under `jax.jit`.
        """
        return network_input(images, self.pixels)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes, in the order of the probabilities."""
        return self.taxonomy.class_names

    @property
    def macs(self) -> list[int]:
        """Multiply-adds for one image up to the end of each iteration."""
        return list(self.runtime.costs.macs)

    def _count(self, iterations: int | None) -> int:
        trained = len(self.macs)
        count = trained if iterations is None else iterations
        require(count >= 1, f"iterations must be at least 1, not {count}.")
        goes_on = count <= trained or self.runtime.later_macs is not None
        require(goes_on, f"This network ends after {trained} predictions.")
        stable = self.stable_iterations or trained
        if count > stable and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "Warning: this model is known to keep its accuracy only up to iteration %d, so its "
                "answers at iteration %d may be far worse.",
                *(stable, count),
            )
        return count

    def _stacked(self, looks: Sequence[StepOutput]) -> StepOutput:
        """`StepOutput.stack`, even if there is no image."""
        none = StepOutput(np.zeros((0, len(self.class_names)), np.float32), np.zeros(0, np.float32))
        return StepOutput.stack(looks) if looks else none._replace(box=np.zeros((0, 4), int))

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
        """Answers once for each image.

        A model that was trained over a backbone stops early on easy images, as its training chose.
        Any other answers with its last iteration's class.

        Args:
          images: See the class.
          max_drop: Let confident images stop early, so that at most this share of the answers
            differ from the full model's. Top-1 then falls by no more. The call checks that on a
            random sample of its images. With too few, it rests on your calibration, or else runs
            them in full. With 0, no image stops early.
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
        (model := self.for_request(request)).check(request)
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

    def check(self, request: Request) -> None:
        """Refuses, before any image is read, what no job could be promised."""
        request.check()
        self.policy(request._replace(max_drop=0) if request.max_drop else request)

    def policy(self, request: Request) -> Policy:
        """What keeps a request where no job checks itself. It refuses what cannot be promised."""
        request.check()
        require(
            self.runtime.knows_unknown or request.unknown_rate in (0, UNKNOWN_RATE),
            "This model cannot tell unknown images, so leave out unknown_rate. A model that this "
            "fbjax trains over a backbone can.",
        )
        count = request.affordable(costs := self.runtime.costs)
        return self._choose_policy(request, costs, count, default=self.default_exit)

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
