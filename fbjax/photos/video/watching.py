"""Carrying the state from frame to frame: when to look again, and which looks still count."""

import math

import numpy as np

from fbjax.inference.early_exit.rules import Policy, is_unknown
from fbjax.inference.early_exit.runtime import StepOutput
from fbjax.photos.video.changes import ChangeDetector, colour_histogram

MAX_AGE = 3.0  # Seconds.
_OTHER_COLOURS = 0.2  # The share of a frame's colours that must change to end a scene.
_SECOND_LOOK = 0.3  # Seconds. The first may have met a fade, or half of a subject.
_SURE, _IF_UNSURE = 0.8, 1  # A probability, and seconds, which grow with the looks so far.
_MOST_LOOKS, _CONTRADICTS = 4, 3
_ROUNDING = 1e-6


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    return abs(first - second).sum() / 2 <= _OTHER_COLOURS


class Watcher:
    """What has been seen of one video, and what is believed of it.

    Call `wants_look` with every frame. If it does, run the network, and `add` the look.
    """

    def __init__(self, policy: Policy, max_age: float):
        self._policy, self._max_age = policy, max_age
        self._changes: ChangeDetector | None = None
        self._evidence = list[tuple[np.ndarray, StepOutput]]()  # Each beside its frame's colours.
        self._looked_at, self._wait = -math.inf, 0.0  # Until the next look, if anything moves.
        self.where: np.ndarray | None = None  # As in `Change`.

    def wants_look(self, grid: np.ndarray, seconds: float) -> bool:
        """Takes the next frame, as `ChangeDetector` does, and drops the looks that it outdates."""
        self._changes = self._changes or ChangeDetector(grid, seconds)
        change, self._colours = self._changes.see(grid, seconds), colour_histogram(grid)
        age = seconds - self._looked_at + _ROUNDING
        goes_on = self._evidence and _are_alike(self._colours, self._evidence[-1][0])
        anew = change.new_scene or not goes_on
        again = change.any and age >= (_SECOND_LOOK if change.grew else self._wait)
        if not (anew or again or age >= self._max_age):
            return False
        self._changes.looked()
        self._looked_at, self.where = seconds, change.where
        self._is_first = anew
        self._may_be_midway = change.grew or (anew and not change.new_scene)
        kept = [pair for pair in self._evidence if _are_alike(self._colours, pair[0])]
        self._evidence = [] if change.new_scene else kept[1 - _MOST_LOOKS :]
        return True

    def _belief(self) -> StepOutput:
        looks = [look for _, look in self._evidence]
        return looks[-1]._replace(probabilities=np.mean([x.probabilities for x in looks], 0))

    def _contradicts(self, look: StepOutput) -> bool:
        believed = look.probabilities[(belief := self._belief()).probabilities.argmax()]
        unknown = [is_unknown(x.familiarity, self._policy) for x in (look, belief)]
        return unknown[0] != unknown[1] or _CONTRADICTS * believed < look.probabilities.max()

    def add(self, look: StepOutput) -> StepOutput:
        """Returns the belief: this look, with the mean probabilities of those at its scene."""
        if self._evidence and self._contradicts(look):  # The scene has changed unnoticed.
            self._evidence.clear()
        self._evidence.append((self._colours, look))
        belief = self._belief()
        unsure = belief.probabilities.max() < _SURE
        self._wait = _IF_UNSURE * math.sqrt(len(self._evidence)) if unsure else math.inf
        if self._is_first and (unsure or self._may_be_midway):
            self._wait = _SECOND_LOOK
        return belief
