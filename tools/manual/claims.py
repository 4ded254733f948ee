"""The claims of Feedback Networks, each as one comparison of recorded runs, and their verdicts."""

import math
import statistics
from typing import NamedTuple

from tools.manual.records import recorded, suite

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
        "**Table 4.** A loss at every iteration helps answer 1",
        _FEEDBACK,
        _LAST_ONLY,
        (67.94, 36.23),
        depth=4,
    ),
    Claim("It helps answer 2", _FEEDBACK, _LAST_ONLY, (70.57, 62.14), depth=8),
    Claim("It helps answer 3", _FEEDBACK, _LAST_ONLY, (71.09, 67.99), depth=12),
    Claim("One loss helps answer 4", _LAST_ONLY, _FEEDBACK, (71.34, 71.12)),
    _early("**Figure 5.** Quarter-depth top-1: feedback against a ResNet's final head", "resnet16"),
    _early("Against a frozen ResNet's head", "resnet16_frozen_aux"),
    _early("Against a jointly trained head", "resnet16_aux"),
    _early("Against a frozen VGG's head", "vgg16_frozen_aux"),
    _early(
        "**Figure 6.** Compliance there: feedback against the final head",
        "resnet16",
        "compliance",
    ),
    _early("Against a frozen ResNet's head", "resnet16_frozen_aux", "compliance"),
    _early("Against a jointly trained head", "resnet16_aux", "compliance"),
    _early("Against a frozen VGG's head", "vgg16_frozen_aux", "compliance"),
    Claim("The curriculum helps compliance", _CURRICULUM, _FEEDBACK, key="compliance", depth=4),
    Claim("**Table 5.** The curriculum helps feedback", _CURRICULUM, _FEEDBACK, (69.57, 68.21)),
    Claim("It helps the coarse answer", _CURRICULUM, _FEEDBACK, (80.81, 79.7), "coarse_top1"),
    Claim(
        "It hurts a ResNet with heads",
        "resnet16_aux",
        "resnet16_aux_curriculum",
        (69.36, 69.24),
    ),
    Claim("Heads and the curriculum help a VGG", "vgg16_aux_curriculum", "vgg16", (64.62, 63.56)),
    Claim(
        "**Table 3.** Answer 1 beats a ResNet of its graph depth",
        _FEEDBACK,
        "resnet4",
        (67.94, 66.35),
        depth=4,
    ),
    Claim("Answer 2 does", _FEEDBACK, "resnet6", (70.57, 67.52), depth=8),
    Claim("Answer 3 does", _FEEDBACK, "resnet8", (71.09, 67.87), depth=12),
    Claim("Answer 4 does", _FEEDBACK, "resnet10", (71.12, 68.2)),
    Claim("**Table 1.** The temporal skip helps", "fb16", _FEEDBACK, (67.83, 67.37)),
    Claim(
        "**Table 6.** Feedback beats a ResNet of its physical depth",
        _FEEDBACK,
        "resnet4",
        (71.12, 66.35),
    ),
    Claim("It beats one of its virtual depth", _FEEDBACK, "resnet16", (71.12, 70.04)),
    Claim("It beats such a VGG", _FEEDBACK, "vgg16", (71.12, 55.08)),
)
