"""The claims of Feedback Networks, each as one comparison of recorded runs, and their verdicts."""

import math
import statistics
from typing import NamedTuple

from docs.records import recorded, suite

FOLDER = "cifar_medium"


class Claim(NamedTuple):
    """That one run scores above another.

    Attributes:
      paper: The paper's two figures. None where it gives only a plot, or no figure.
      depth: The (virtual) depth at which both are read; 0 for the end. A network that answers
        once is read at its end.
    """

    text: str
    better: str
    worse: str
    paper: tuple[float, float] | None = None
    key: str = "top1"
    depth: int = 0


class Score(NamedTuple):
    """A run's mean test figure in percent, and its standard error."""

    mean: float
    error: float


def _by_seed(run: str, key: str, depth: int) -> list[float]:
    results = [each.results for each in recorded(FOLDER, run)]
    depths = results[0]["virtual_depth"]
    place = depths.index(depth) if depth and len(depths) > 1 else -1
    return [100 * each[key][place] for each in results]


def _seed_deviation() -> float:
    """Of the last top-1, pooled over the runs. Two seeds alone could agree by luck."""
    seeds = (_by_seed(run, "top1", 0) for run in suite("cifar").runs if recorded(FOLDER, run))
    return math.sqrt(statistics.mean(map(statistics.variance, seeds)))


def score(run: str, key: str, depth: int) -> Score:
    """The error covers the draw of the seeds and of the test images."""
    seeds, count = _by_seed(run, key, depth), recorded(FOLDER, run)[0].results["images"]["test"]
    if key == "compliance":  # It is a share of the mistakes.
        count *= 1 - statistics.mean(_by_seed(run, "top1", depth)) / 100
    mean, deviation = statistics.mean(seeds), max(_seed_deviation(), statistics.stdev(seeds))
    return Score(mean, math.sqrt(deviation**2 / len(seeds) + mean * (100 - mean) / count))


def verdict(better: Score, worse: Score) -> str:
    """By the rule that claims.md states."""
    gap, margin = better.mean - worse.mean, 2 * math.hypot(better.error, worse.error)
    if abs(gap) < margin:
        return f"No difference, within {abs(gap) + margin:.1f}"
    return "Held" if gap > 0 else "Did not hold"


_FEEDBACK, _LAST_ONLY, _CURRICULUM = "fb16_no_skip", "fb16_last_only", "fb16_curriculum"


def _early(text: str, worse: str, key: str = "top1") -> Claim:
    return Claim(text, _FEEDBACK, worse, key=key, depth=4)


CLAIMS = (
    Claim(
        "**Table 4.** A loss at every iteration betters the first answer",
        _FEEDBACK,
        _LAST_ONLY,
        (67.94, 36.23),
        depth=4,
    ),
    Claim("And the second", _FEEDBACK, _LAST_ONLY, (70.57, 62.14), depth=8),
    Claim("And the third", _FEEDBACK, _LAST_ONLY, (71.09, 67.99), depth=12),
    Claim("The last is better with one loss", _LAST_ONLY, _FEEDBACK, (71.34, 71.12)),
    _early(
        "**Figure 5.** At a quarter of the depth, feedback beats a ResNet's final head", "resnet16"
    ),
    _early("And a head trained there on the frozen ResNet", "resnet16_frozen_aux"),
    _early("And a head trained with the ResNet", "resnet16_aux"),
    _early("And a head trained on a frozen VGG", "vgg16_frozen_aux"),
    _early(
        "**Figure 6.** There, its mistakes follow the taxonomy better than the final head's",
        "resnet16",
        "compliance",
    ),
    _early("And than the frozen ResNet's head", "resnet16_frozen_aux", "compliance"),
    _early("And than the head trained with the ResNet", "resnet16_aux", "compliance"),
    _early("And than the frozen VGG's head", "vgg16_frozen_aux", "compliance"),
    Claim("The curriculum adds to that", _CURRICULUM, _FEEDBACK, key="compliance", depth=4),
    Claim("**Table 5.** The curriculum helps feedback", _CURRICULUM, _FEEDBACK, (69.57, 68.21)),
    Claim("And its coarse answer", _CURRICULUM, _FEEDBACK, (80.81, 79.7), "coarse_top1"),
    Claim(
        "A ResNet with heads is better without it",
        "resnet16_aux",
        "resnet16_aux_curriculum",
        (69.36, 69.24),
    ),
    Claim("Heads and the curriculum help a VGG", "vgg16_aux_curriculum", "vgg16", (64.62, 63.56)),
    Claim(
        "**Table 3.** The first answer beats a ResNet that is ready as soon",
        _FEEDBACK,
        "resnet4",
        (67.94, 66.35),
        depth=4,
    ),
    Claim("And the second", _FEEDBACK, "resnet6", (70.57, 67.52), depth=8),
    Claim("And the third", _FEEDBACK, "resnet8", (71.09, 67.87), depth=12),
    Claim("And the last", _FEEDBACK, "resnet10", (71.12, 68.2)),
    Claim("**Table 1.** The temporal skip helps", "fb16", _FEEDBACK, (67.83, 67.37)),
    Claim(
        "**Table 6.** Feedback beats a ResNet of its physical depth",
        _FEEDBACK,
        "resnet4",
        (71.12, 66.35),
    ),
    Claim("And one of its virtual depth", _FEEDBACK, "resnet16", (71.12, 70.04)),
    Claim("And a VGG of that depth", _FEEDBACK, "vgg16", (71.12, 55.08)),
)
