import numpy as np
import scipy.stats

from tools.manual.claims import Score, verdict


def test_a_gap_of_two_standard_errors_decides():
    base = Score(50, 0.25, 0.25)  # A gap from it has a standard error of 1.
    assert verdict(base._replace(mean=52.1), base) == "Held"
    assert verdict(base._replace(mean=47.9), base) == "Did not hold"
    assert verdict(base._replace(mean=48.5), base) == "No difference, within 3.5"


def test_people_are_compared_with_themselves():
    random = np.random.default_rng(0)
    first = random.uniform(0, 100, 200)
    second = first + random.normal(0, 10, 200)
    gap = abs(first.mean() - second.mean())
    error = gap / abs(scipy.stats.ttest_rel(first, second).statistic)
    scores = (Score(x.mean(), 0, scipy.stats.sem(x) ** 2, x) for x in (first, second))
    assert verdict(*scores) == f"No difference, within {gap + 2 * error:.1f}"
