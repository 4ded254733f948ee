"""The claims of Feedback Networks, each as one comparison of recorded runs, and their verdicts."""

import math
import statistics
from typing import NamedTuple

from docs.records import recorded

_LARGE = 10  # Points. A short schedule can reorder networks that end up closer than this.
_CHANCE = {"cifar": 100 / 100, "cars": 100 / 196}
SEEDED = {
    "small": ("fb48", "fb32", "fb32_curriculum"),
    "medium": ("fb16_no_skip", "fb16_last_only"),
}


class Claim(NamedTuple):
    """That one run scores above another.

    Attributes:
      paper: The paper's two figures. None where it gives only a plot, or no figure.
      depth: The (virtual) depth at which both are read, or one for each; 0 for the end.
      large: Whether the paper shows a wide gap, where it gives no figures.
    """

    text: str
    better: str
    worse: str
    paper: tuple[float, float] | None = None
    key: str = "top1"
    depth: tuple[int, int] = (0, 0)
    large: bool = False
    suite: str = "cifar"
    scale: str = "small"


class Score(NamedTuple):
    """A run's test figure in percent for each seed, and the standard error of their mean."""

    seeds: list[float]
    error: float

    @property
    def mean(self) -> float:
        """Over the seeds."""
        return statistics.mean(self.seeds)

    def __str__(self) -> str:
        spread = f" ± {statistics.stdev(self.seeds):.1f}" if self.seeds[1:] else ""
        return f"{self.mean:.1f}{spread}"


def _by_seed(folder: str, run: str, key: str, depth: int) -> list[float]:
    results = [each.results for each in recorded(folder, run)]
    place = results[0]["virtual_depth"].index(depth) if depth else -1
    return [100 * each[key][place] for each in results]


def seed_deviation(scale: str = "small") -> float:
    """Of the last top-1, pooled over the runs that have several seeds."""
    runs = (_by_seed(f"cifar_{scale}", run, "top1", 0) for run in SEEDED[scale])
    return math.sqrt(statistics.mean(map(statistics.variance, runs)))


def score(suite: str, run: str, key: str = "top1", depth: int = 0, scale: str = "small") -> Score:
    """The error covers the draw of the seeds and of the test images."""
    folder = f"{suite}_{scale}"
    seeds = _by_seed(folder, run, key, depth)
    count = recorded(folder, run)[0].results["images"]["test"]
    if key == "compliance":  # It is a share of the mistakes.
        count *= 1 - statistics.mean(_by_seed(folder, run, "top1", depth)) / 100
    mean = statistics.mean(seeds)
    deviation = max(seed_deviation(scale), statistics.stdev(seeds) if seeds[1:] else 0)
    return Score(seeds, math.sqrt(deviation**2 / len(seeds) + mean * (100 - mean) / count))


def scores(claim: Claim) -> tuple[Score, Score]:
    """Ours for the run that should be better, and for the other."""
    return (
        score(claim.suite, claim.better, claim.key, claim.depth[0], claim.scale),
        score(claim.suite, claim.worse, claim.key, claim.depth[1], claim.scale),
    )


def _has_learned(suite: str, run: str) -> bool:
    if suite == "pose":
        results = recorded("pose_small", run)[0].results
        return results["pckh"][-1] > results["mean_pose_pckh"]
    return score(suite, run).mean >= 5 * _CHANCE[suite]


def verdict(claim: Claim, better: Score, worse: Score) -> str:
    """By the rule that claims.md states."""
    gap, margin = better.mean - worse.mean, 2 * math.hypot(better.error, worse.error)
    if claim.scale == "medium":
        if abs(gap) < margin:
            return f"No difference, within {abs(gap) + margin:.1f} points"
        return "Held" if gap > 0 else "Did not hold"
    if not all(_has_learned(claim.suite, run) for run in (claim.better, claim.worse)):
        return "Too short a run to tell; one has barely learned"
    if abs(gap) < margin:
        return "Within noise"
    large = claim.large or (claim.paper and claim.paper[0] - claim.paper[1] >= _LARGE)
    if large and abs(gap) >= _LARGE / 2:
        return "Held" if gap > 0 else "Did not hold"
    return f"Too short a run to tell; {'agrees' if gap > 0 else 'opposite'} so far"


def _early(text: str, worse: str, key: str = "top1", depth: int = 8) -> Claim:
    return Claim(text, "depth4_iterations8", worse, key=key, depth=(depth, depth), large=True)


def _cars(text: str, better: str, worse: str, paper: tuple, key: str = "top1") -> Claim:
    return Claim(text, better, worse, paper, key, suite="cars")


def _table_4(text: str, depth: int, paper: tuple | None, key: str = "top1") -> Claim:
    return Claim(text, "fb16_no_skip", "fb16_last_only", paper, key, (depth, depth), scale="medium")


CLAIMS = {
    "feedback": [
        _table_4("The first answer is better with a loss at every iteration", 4, (67.94, 36.23)),
        _table_4("So is the second", 8, (70.57, 62.14)),
        _table_4("And the third", 12, (71.09, 67.99)),
        _table_4("And the first answer's compliance", 4, None, "compliance"),
        Claim(
            "The last answer is better without",
            "fb16_last_only",
            "fb16_no_skip",
            (71.34, 71.12),
            scale="medium",
        ),
    ],
    "early": [
        _early("Figure 5: at depth 8, feedback beats a ResNet read by its final head", "resnet32"),
        _early("And by a head trained on the frozen ResNet", "resnet32_frozen_aux"),
        _early("And by a head trained with the ResNet", "resnet32_aux"),
        _early("And a VGG read by its final head", "vgg32"),
        _early("And by a head trained on the frozen VGG", "vgg32_frozen_aux"),
        _early("Figure 6: at depth 8, it complies more than a ResNet", "resnet32", "compliance"),
        _early("And than one with a trained head", "resnet32_frozen_aux", "compliance"),
        _early("And than a VGG with a trained head", "vgg32_frozen_aux", "compliance"),
        Claim(
            "The curriculum raises compliance at depth 8",
            "depth4_iterations8_curriculum",
            "depth4_iterations8",
            key="compliance",
            depth=(8, 8),
        ),
    ],
    "structure": [
        Claim("Table 1: skip connections in time help", "fb16", "fb16_no_skip", (67.83, 67.37)),
        Claim("Table 2: Stack-2 beats Stack-1", "fb16_stack2", "fb16_stack1", (67.83, 66.29)),
        Claim("And Stack-All", "fb16_stack2", "fb16_stack_all", (67.83, 65.85)),
        *(
            Claim(f"{text} {time}T", "fb48", f"resnet{time}", paper, depth=(depth, 0))
            for text, time, depth, paper in (
                ("Table 3: feedback beats a ResNet that answers at", 12, 12, (67.94, 66.35)),
                ("And at", 15, 24, (70.57, 67.52)),
                ("And at", 18, 36, (71.09, 67.87)),
                ("And at", 21, 48, (71.12, 68.2)),
            )
        ),
    ],
    "curriculum": [
        Claim("Table 5: it helps feedback", "fb32_curriculum", "fb32", (69.57, 68.21)),
        Claim("And its coarse answer", "fb32_curriculum", "fb32", (80.81, 79.7), "coarse_top1"),
        Claim(
            "A ResNet with auxiliary heads is better without it",
            "resnet32_aux",
            "resnet32_aux_curriculum",
            (69.36, 69.24),
        ),
        Claim("It helps a VGG with them", "vgg32_aux_curriculum", "vgg32_aux", (64.62, 63.56)),
        Claim(
            "A ResNet is better on unordered data", "resnet32", "resnet32_ordered", (69.36, 65.69)
        ),
        Claim("So is a VGG", "vgg32", "vgg32_ordered", (63.56, 63.2)),
    ],
    "endpoint": [
        Claim(
            "Table 6: feedback beats a ResNet of physical depth 12",
            "fb48",
            "resnet12",
            (71.12, 66.35),
        ),
        Claim("And at physical depth 8", "fb32_curriculum", "resnet8", (69.57, 64.23)),
        Claim("It is at least level at virtual depth 48", "fb48", "resnet48", (71.12, 70.04)),
        Claim("And at virtual depth 32", "fb32_curriculum", "resnet32", (69.57, 69.36)),
        Claim("And with the original ResNet-48", "fb48", "original48", (71.12, 70.56)),
        Claim("It beats a VGG of virtual depth 48", "fb48", "vgg48", (71.12, 55.08)),
    ],
    "cars": [
        _cars("Table 7: feedback beats ResNet-24", "feedback", "resnet24", (50.33, 49.09)),
        _cars("And VGG-24", "feedback", "vgg24", (50.33, 41.04)),
        _cars("The curriculum helps feedback", "feedback_curriculum", "feedback", (53.37, 50.33)),
        _cars(
            "And its coarse answer", "feedback_curriculum", "feedback", (80.7, 74.15), "coarse_top1"
        ),
        _cars("It helps the ResNet", "resnet24_curriculum", "resnet24", (50.86, 49.09)),
        _cars(
            "And its coarse answer", "resnet24_curriculum", "resnet24", (77.25, 72.6), "coarse_top1"
        ),
        _cars("It helps the VGG", "vgg24_curriculum", "vgg24", (41.87, 41.04)),
        _cars("And its coarse answer", "vgg24_curriculum", "vgg24", (70.23, 67.65), "coarse_top1"),
    ],
    "pose": [
        Claim(
            "Table 8: feedback of depth 4 beats feedforward of depth 24",
            "feedback",
            "feedforward",
            (82.3, 77.6),
            "pckh",
            suite="pose",
        )
    ],
}

# Table 6's top-1 and top-5.
ENDPOINTS = {
    "fb48": (71.12, 91.51),
    "fb32_curriculum": (69.57, 91.01),
    "fb16": (67.83, 90.12),
    "resnet48": (70.04, 90.96),
    "resnet32": (69.36, 91.07),
    "resnet12": (66.35, 90.02),
    "resnet8": (64.23, 88.95),
    "original128": (70.92, 91.28),
    "original110": (72.06, 92.12),
    "original64": (71.01, 91.48),
    "original48": (70.56, 91.60),
    "original32": (69.58, 91.55),
    "vgg48": (55.08, 82.1),
    "vgg32": (63.56, 88.41),
    "vgg12": (64.65, 89.26),
    "vgg8": (63.91, 88.90),
}
