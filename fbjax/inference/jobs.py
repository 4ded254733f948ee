"""Answering a job: many images in one call, so that a sample of them can check `max_drop`."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from fbjax.inference.answers import Answers, answer_in_parts
from fbjax.inference.early_exit.promises import Calibration, choose_policy
from fbjax.inference.early_exit.request import Request
from fbjax.inference.early_exit.rules import Policy
from fbjax.inference.early_exit.runtime import Photo, Runtime, StepOutput
from fbjax.inference.early_exit.sampling import sample_order, sample_size
from fbjax.inference.early_exit.scheduler import by_image
from fbjax.inference.predictions import Predictions
from fbjax.inference.taxonomy import Taxonomy

Images = Iterator[tuple[int, Photo]]  # Each beside its position in the job.
Part = tuple[list[int], Answers]


class Answerer(Protocol):
    """What a job needs of a `Predictor`."""

    runtime: Runtime
    taxonomy: Taxonomy

    @property
    def calibration(self) -> Calibration | None:
        """What its promises rest on."""

    def policy(self, request: Request) -> Policy:
        """What keeps a request where no job checks itself."""


class Job(NamedTuple):
    """Its policy, the answers for its sample, and those for the rest as they come, in order."""

    policy: Policy
    sample: list[Part]
    rest: Iterator[Part]


def _answer_each(model: Answerer, images: Images, policy: Policy, top: int) -> Iterator[Part]:
    """`answer_in_parts`, with the positions."""
    images, ahead = itertools.tee(images)
    for part in answer_in_parts(model.runtime, (x for _, x in ahead), model.taxonomy, policy, top):
        yield [position for position, _ in itertools.islice(images, len(part))], part


def answer_job(
    model: Answerer,
    count: int,
    read: Callable[[list[int]], Images],
    request: Request,
    top: int,
) -> Job:
    """Runs the sample now, if the job has one. `read` may leave out an image that is unreadable."""
    costs, policy = model.runtime.costs, None
    size, positions, sample = sample_size(count, request, costs), list[int](), []
    order = iter(sample_order(count).tolist() if size else range(count))

    def drawn() -> Iterator[Photo]:
        while more := list(itertools.islice(order, size - len(positions))):
            for position, image in read(more):
                positions.append(position)
                yield image

    every = tuple(range(len(costs.macs)))
    parts = by_image(model.runtime, drawn(), Policy(every))
    if looks := [StepOutput.stack(of_image) for part in parts for of_image in part]:
        look = StepOutput.stack(looks, axis=1)
        outcomes = Predictions.of(look, None, model.taxonomy).outcomes
        policy = choose_policy(model.calibration, request, costs, sample=outcomes)
        last, exits = StepOutput(*(x[-1] for x in look)), np.full(len(looks), every[-1])
        in_full = policy._replace(iterations=every)
        found = Answers.of(exits, last, model.taxonomy, in_full, costs, top)
        sample = [(sorted(positions), found.take(np.argsort(positions)))]
    policy = policy or model.policy(request)
    return Job(policy, sample, _answer_each(model, read(sorted(order)), policy, top))
