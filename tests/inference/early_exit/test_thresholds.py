"""Simulations in which the true accuracy of every threshold is known."""

import re

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import fbjax
from fbjax.inference.early_exit.rules import Policy
from fbjax.inference.early_exit.scoring import Outcomes
from fbjax.inference.early_exit.thresholds import (
    answer_threshold,
    binomial_cdf,
    fewest_images,
    most_errors,
)

DRAWS = 100


def simulate(count, seed):
    """An overconfident model whose second iteration mends some answers, and spoils a few."""
    random = np.random.default_rng(seed)
    first = random.beta(2, 1, count)
    fine = np.stack([first, first + (1 - first) * random.uniform(0, 0.6, count)])
    luck = np.where(
        random.random((2, count)) < 0.1, random.random((2, count)), random.random(count)
    )
    coarse = fine + (1 - fine) / 2
    return Outcomes(fine, luck < fine**1.3, coarse, luck < coarse**1.3, fine * 0 + 1, fine > 0)


POPULATION = simulate(100_000, DRAWS)
LAST = [Policy((0, 1))]


@given(st.integers(0, 5000), st.floats(0, 1), st.floats(0.001, 0.999))
def test_the_binomial_tail_is_scipys(trials, share, chance):
    wanted = scipy.stats.binom.cdf(successes := int(share * trials), trials, chance)
    assert binomial_cdf(successes, trials, chance) == pytest.approx(wanted, abs=1e-9)


@given(st.integers(1, 3000), st.sampled_from([0.01, 0.05, 0.4]), st.sampled_from([0.5, 0.9, 0.99]))
def test_the_errors_that_pass_are_those_of_scipys_exact_test(count, rate, confidence):
    def passes(errors, images):
        test = scipy.stats.binomtest(errors, images, rate, alternative="less")
        return test.pvalue <= 1 - confidence + 1e-12

    allowed = most_errors(count, rate, confidence)
    assert (allowed < 0 or passes(allowed, count)) and not passes(allowed + 1, count)
    needed = fewest_images(rate, confidence, errors := allowed + 1)
    assert needed > count and passes(errors, needed) and not passes(errors, needed - 1)


@pytest.mark.parametrize("confidence", [0.9, 0.6])
def test_min_accuracy_holds_as_often_as_promised(confidence):
    thresholds = [
        answer_threshold(simulate(1000, seed), LAST, 0.85, confidence) for seed in range(DRAWS)
    ]
    fine, fine_right, coarse, coarse_right = (x[-1] for x in POPULATION[:4])
    accuracy = {
        t: np.where(fine >= t, fine_right, coarse_right)[coarse >= t].mean()
        for t in {*thresholds, 0}
    }
    assert accuracy[0] < 0.75
    assert np.mean([accuracy[t] >= 0.85 for t in thresholds]) >= confidence
    assert (coarse >= np.median(thresholds)).mean() > 0.4


def test_min_accuracy_fails_without_its_correction(monkeypatch):
    # In place of a p-value: 0 if the observed accuracy is enough, and else 1.
    monkeypatch.setattr(
        "fbjax.inference.early_exit.thresholds.binomial_cdf", lambda k, n, share: k > share * n
    )
    thresholds = [answer_threshold(simulate(1000, seed), LAST, 0.85, 0.9) for seed in range(30)]
    fine, fine_right, coarse, coarse_right = (x[-1] for x in POPULATION[:4])
    right = [np.where(fine >= t, fine_right, coarse_right)[coarse >= t] for t in thresholds]
    assert np.mean([x.mean() >= 0.85 for x in right]) < 0.7


@pytest.mark.parametrize(("count", "cause"), [(50, "at least 390 "), (1000, "do not show")])
def test_a_min_accuracy_out_of_reach_names_the_most_that_is_not(count, cause):
    with pytest.raises(fbjax.CalibrationError, match=cause) as refusal:
        answer_threshold(simulate(count, 0), LAST, 0.99, 0.9)
    best = float(re.search(r"Ask for min_accuracy=([\d.]+),", str(refusal.value))[1])
    assert best > 0.5 and answer_threshold(simulate(count, 0), LAST, best, 0.9) < 1
    with pytest.raises(fbjax.CalibrationError):
        answer_threshold(simulate(count, 0), LAST, best + 0.01, 0.9)
