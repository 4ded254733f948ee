"""The claims of Feedback Networks, each as one comparison of recorded runs, and their verdicts."""

import functools
import math
import statistics
from typing import Any, NamedTuple

import numpy as np

from tools.manual.records import recorded, suite

_HEADLINE = {"cifar": "top1", "cars": "top1", "pose": "pckh"}


class Claim(NamedTuple):
    """That one run scores above another.

    Attributes:
      paper: The paper's two figures. None where it gives only a plot, or no figure.
      depth: The (virtual) depth at which both are read; 0 for the end. A network that answers
        once is read at its end.
      suite: The file of studies that names the two runs.
    """

    text: str
    better: str
    worse: str
    paper: tuple[float, float] | None = None
    key: str = "top1"
    depth: int = 0
    suite: str = "cifar"


class Score(NamedTuple):
    """A run's mean test figure in percent, and its variances from the draws of seeds and of data.

    Attributes:
      people: For pose, each test person's figure, as a mean over the seeds.
    """

    mean: float
    seed_variance: float
    test_variance: float
    people: np.ndarray | None = None

    @property
    def error(self) -> float:
        """The standard error of the mean."""
        return math.sqrt(self.seed_variance + self.test_variance)


def _results(name: str, run: str) -> list[dict[str, Any]]:
    return [each.results for each in recorded(f"{name}_medium", run)]


def _by_seed(results: list[dict[str, Any]], key: str, depth: int = 0) -> list[float]:
    place = results[0]["virtual_depth"].index(depth) if depth and len(results[0][key]) > 1 else -1
    return [100 * each[key][place] for each in results]


def _pooled_variance(name: str) -> float:
    """Between seeds, over a suite's runs. Two seeds alone could agree by luck."""
    runs = (_results(name, run) for run in suite(name).runs)
    seeds = (_by_seed(results, _HEADLINE[name]) for results in runs if len(results) > 1)
    return statistics.mean(map(statistics.variance, seeds))


def _variance_of_mean(values: np.ndarray) -> float:
    return float(values.var(ddof=1)) / len(values)


def score(claim: Claim, run: str) -> Score:
    """One side of a claim."""
    results = _results(claim.suite, run)
    seeds = _by_seed(results, claim.key, claim.depth)
    mean, count = statistics.mean(seeds), results[0]["images"]["test"]
    seed_variance = max(_pooled_variance(claim.suite), statistics.variance(seeds)) / len(seeds)
    if claim.key == "pckh":
        people = 100 * np.mean([each["pckh_by_person"] for each in results], 0)
        return Score(mean, seed_variance, _variance_of_mean(people), people)
    if claim.key == "compliance":  # It is a share of the mistakes.
        count *= 1 - statistics.mean(_by_seed(results, "top1", claim.depth)) / 100
    return Score(mean, seed_variance, mean * (100 - mean) / count)


def verdict(better: Score, worse: Score) -> str:
    """By the rule that claims.md states."""
    test_variance = better.test_variance + worse.test_variance
    if better.people is not None and worse.people is not None:
        test_variance = _variance_of_mean(better.people - worse.people)
    margin = 2 * math.sqrt(better.seed_variance + worse.seed_variance + test_variance)
    gap = better.mean - worse.mean
    if abs(gap) < margin:
        return f"No difference, within {abs(gap) + margin:.1f}"
    return "Held" if gap > 0 else "Did not hold"


_FEEDBACK, _LAST_ONLY, _CURRICULUM = "fb16_no_skip", "fb16_last_only", "fb16_curriculum"
_cars = functools.partial(Claim, suite="cars")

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
    Claim(
        "**Figure 5.** Answer 1 beats the best baseline, a ResNet with heads",
        _FEEDBACK,
        "resnet16_aux",
        depth=4,
    ),
    Claim("**Figure 6.** So does its compliance", _FEEDBACK, "resnet16_aux", None, "compliance", 4),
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
    Claim("**Table 2.** Stack-2 beats Stack-1", "fb16", "fb16_stack1", (67.83, 66.29)),
    Claim("It beats Stack-All", "fb16", "fb16_stack_all", (67.83, 65.85)),
    Claim(
        "**Table 6.** Feedback beats a ResNet of its physical depth",
        _FEEDBACK,
        "resnet4",
        (71.12, 66.35),
    ),
    Claim("It beats one of its virtual depth", _FEEDBACK, "resnet16", (71.12, 70.04)),
    Claim("It beats such a VGG", _FEEDBACK, "vgg16", (71.12, 55.08)),
    _cars(
        "**Table 7.** The curriculum helps feedback",
        "feedback_curriculum",
        "feedback",
        (53.37, 50.33),
    ),
    _cars("And its coarse answer", "feedback_curriculum", "feedback", (80.7, 74.15), "coarse_top1"),
    _cars("It helps a ResNet", "resnet24_curriculum", "resnet24", (50.86, 49.09)),
    _cars("And its coarse answer", "resnet24_curriculum", "resnet24", (77.25, 72.6), "coarse_top1"),
    _cars("Without it, feedback beats that ResNet", "feedback", "resnet24", (50.33, 49.09)),
    _cars("With it, too", "feedback_curriculum", "resnet24_curriculum", (53.37, 50.86)),
    Claim(
        "**Table 8.** Feedback beats a feedforward Hourglass",
        "feedback",
        "feedforward",
        (82.3, 77.6),
        "pckh",
        suite="pose",
    ),
)
