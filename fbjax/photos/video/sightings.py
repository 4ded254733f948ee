"""A classifier's answer for each frame of a video."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from fbjax.data.framing import Box, Framing
from fbjax.data.photo import Photo, box_around, read_photo
from fbjax.inference.answers import Answers
from fbjax.inference.early_exit.rules import Policy, is_unknown
from fbjax.inference.early_exit.runtime import Runtime, StepOutput
from fbjax.inference.early_exit.scheduler import by_image
from fbjax.inference.taxonomy import Taxonomy
from fbjax.photos.video.changes import GRID
from fbjax.photos.video.decoding import Frame
from fbjax.photos.video.watching import Watcher
from fbjax.system.errors import require

_SAMPLED_SIDE = 240  # So many pixels on a side average out the noise, and more only cost time.


@dataclasses.dataclass(frozen=True)
class Sighting:
    """What is believed at one frame.

    Attributes:
      frame: Its number, from 0.
      seconds: Its time.
      name, level, confidence: As in `Answers`, from the looks at this scene so far.
      macs: The multiply-adds spent on this frame. 0 if it was not looked at.
      iterations, box: Of the latest look, as in `Answers`.
      probabilities: [classes], the mean of those looks'.
    """

    frame: int
    seconds: float
    name: str | None
    level: str | None
    confidence: float
    macs: int
    iterations: int
    box: Box
    probabilities: np.ndarray = dataclasses.field(repr=False, compare=False)


class _Steered(NamedTuple):
    """A photo whose closer look goes to a change, wherever the network points."""

    square: np.ndarray
    frame: Box
    photo: Photo
    change: np.ndarray

    def closer(self, where: np.ndarray) -> tuple[np.ndarray, Box]:
        return self.photo.closer(self.change)


def _grid(pixels: np.ndarray) -> np.ndarray:
    stride = max(min(pixels.shape[:2]) // _SAMPLED_SIDE, 1)
    image = Image.fromarray(pixels[::stride, ::stride])
    return np.asarray(image.resize((GRID, GRID), Image.Resampling.BOX), np.float32)


class _Found(NamedTuple):
    look: StepOutput
    iteration: int
    macs: int


def _run(runtime: Runtime, photo: Photo | _Steered, policy: Policy) -> _Found:
    ((looks,),) = by_image(runtime, [photo], policy)
    stopped = policy.iterations[len(looks) - 1]
    return _Found(looks[-1], stopped, int(runtime.costs.along(policy.iterations)[stopped]))


def _look(
    pixels: np.ndarray,
    where: np.ndarray | None,
    runtime: Runtime,
    framing: Framing,
    policy: Policy,
    may_look_twice: bool,
) -> _Found:
    """Looks at a frame, and at the subject `where` if there is one."""
    photo, last = read_photo(pixels, framing), policy.iterations[-1]
    if where is not None and last == runtime.closer_at:
        # A whole look may miss a small subject and be sure of it, so none may stop this one.
        in_full = policy._replace(iterations=runtime.costs.to_reach(last))
        steered = _Steered(photo.square, photo.frame, photo, where)
        return _run(runtime, steered, in_full._replace(stop_at=math.inf))
    whole = _run(runtime, photo, policy)
    if where is None or not (may_look_twice and is_unknown(whole.look.familiarity, policy)):
        return whole
    # A model of framed photos knows no whole scene, so the subject is framed for it.
    left, top, right, bottom = box = box_around(where, photo.size)
    cut = _run(runtime, read_photo(pixels[top:bottom, left:right], framing), policy)
    return _Found(cut.look._replace(box=np.array(box)), cut.iteration, whole.macs + cut.macs)


def watch_frames(
    frames: Iterable[Frame],
    runtime: Runtime,
    framing: Framing,
    taxonomy: Taxonomy,
    policy: Policy,
    max_age: float,
    max_macs: float | None = None,
) -> Iterator[Sighting]:
    """Each frame's answer, before the next is asked for. `policy` is that of each look."""
    require(max_age >= 0, f"max_age must be 0 or more seconds, not {max_age}.")
    twice = max_macs is None or 2 * runtime.costs.along(policy.iterations)[-1] <= max_macs

    def sightings() -> Iterator[Sighting]:
        watcher, latest = Watcher(policy, max_age), None
        for index, (seconds, pixels) in enumerate(frames):
            if not watcher.wants_look(_grid(pixels), seconds) and latest:
                yield dataclasses.replace(latest, frame=index, seconds=seconds, macs=0)
                continue
            look, iteration, macs = _look(pixels, watcher.where, runtime, framing, policy, twice)
            belief = StepOutput.stack([watcher.add(look)])
            found = Answers.of(np.array([iteration]), belief, taxonomy, policy, runtime.costs, 1)
            answer = found.names[0], found.levels[0], float(found.confidences[0])
            seen = iteration + 1, tuple(look.box.tolist()), belief.probabilities[0]
            yield (latest := Sighting(index, seconds, *answer, macs, *seen))

    return sightings()
