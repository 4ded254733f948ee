"""How sure a measured share is, and so whether it shows a promise to hold."""

from typing import TypedDict

import numpy as np
import scipy  # It loads `special` when that is first used, which a prediction never does.

from fbjax.data.series import effective_size

HELD, BROKEN, TOO_FEW = "held", "broken", "too few images to tell"
_TAIL = 0.025


def interval(share: float, count: float) -> list[float]:
    """The exact 95% interval (Clopper and Pearson, 1934) of a share of this many images.

    For images in series, `count` is their `effective_size`, as in Korn and Graubard (1998).
    """
    hits = share * count
    low = scipy.special.betaincinv(hits, count - hits + 1, _TAIL) if hits else 0
    high = scipy.special.betaincinv(hits + 1, count - hits, 1 - _TAIL) if hits < count else 1
    return [float(low), float(high)]


class PromiseCheck(TypedDict):
    """A promise, beside what some images show.

    Attributes:
      option: 'max_drop' or 'min_accuracy'.
      rests_on: 'job', 'calibration', or 'nothing' if every image runs in full.
      measured: The share of the answers that early exit changed, or of those given that are right.
        It is None, as is its standard `error`, if there was no answer.
      verdict: 'held' or 'broken' if all of the `interval` is on one side of what was `promised`,
        and else 'too few images to tell'. `held` is then True, False or None.
    """

    option: str
    rests_on: str
    promised: float
    measured: float | None
    error: float | None
    interval: list[float]
    verdict: str
    held: bool | None


def check_promise(
    option: str, rests_on: str, promised: float, hits: np.ndarray, series: np.ndarray
) -> PromiseCheck:
    """`hits` says of each answer whether it changed, for `max_drop`, and else if it is right."""
    share = float(hits.mean()) if len(hits) else None
    low, high = interval(share or 0, count := effective_size(series))
    under, over = high <= promised, low >= promised
    held = (under if option == "max_drop" else over) if under or over else None
    return PromiseCheck(
        option=option,
        rests_on=rests_on,
        promised=promised,
        measured=share,
        error=None if share is None else float(hits.std() / np.sqrt(max(count - 1, 1))),
        interval=[low, high],
        verdict={True: HELD, False: BROKEN, None: TOO_FEW}[held],
        held=held,
    )
