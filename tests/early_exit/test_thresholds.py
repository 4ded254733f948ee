"""Simulations in which the true accuracy of every threshold is known."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import fbjax
from fbjax.early_exit.rules import Policy
from fbjax.early_exit.scoring import Outcomes
from fbjax.early_exit.thresholds import answer_threshold, binomial_cdf, exit_threshold

DRAWS = 200


def simulate(count, seed):
    """An overconfident model whose second iteration mends some answers, and spoils a few."""
    random = np.random.default_rng(seed)
    first = random.beta(2, 1, count)
    fine = np.stack([first, first + (1 - first) * random.uniform(0, 0.6, count)])
    luck = np.where(
        random.random((2, count)) < 0.1, random.random((2, count)), random.random(count)
    )
    coarse = fine + (1 - fine) / 2
    return Outcomes(fine, luck < fine**1.3, coarse, luck < coarse**1.3)


POPULATION = simulate(400_000, DRAWS)
LAST = Policy((0, 1))


def right_at_exit(threshold):
    return np.where(POPULATION.fine_confidence[0] >= threshold, *POPULATION.fine_right)


@given(st.integers(0, 5000), st.floats(0, 1), st.floats(0.001, 0.999))
def test_the_binomial_tail_is_scipys(trials, share, chance):
    wanted = scipy.stats.binom.cdf(successes := int(share * trials), trials, chance)
    assert binomial_cdf(successes, trials, chance) == pytest.approx(wanted, abs=1e-9)


@pytest.mark.parametrize("confidence", [0.9, 0.6])
def test_max_drop_holds_as_often_as_promised(confidence):
    thresholds = [exit_threshold(simulate(1000, seed), 0.02, confidence) for seed in range(DRAWS)]
    full = POPULATION.fine_right[-1].mean()
    drops = {t: full - right_at_exit(t).mean() for t in {*thresholds, 0}}
    assert drops[0] > 0.05  # So a careless threshold would break the promise.
    assert np.mean([drops[t] <= 0.02 for t in thresholds]) >= confidence
    assert (POPULATION.fine_confidence[0] >= np.median(thresholds)).mean() > 0.2


@pytest.mark.parametrize("confidence", [0.9, 0.6])
def test_min_accuracy_holds_as_often_as_promised(confidence):
    thresholds = [
        answer_threshold(simulate(1000, seed), LAST, 0.85, confidence) for seed in range(DRAWS)
    ]
    fine, fine_right, coarse, coarse_right = (x[-1] for x in POPULATION)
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
        "fbjax.early_exit.thresholds.binomial_cdf", lambda k, n, share: k > share * n
    )
    thresholds = [answer_threshold(simulate(1000, seed), LAST, 0.85, 0.9) for seed in range(50)]
    fine, fine_right, coarse, coarse_right = (x[-1] for x in POPULATION)
    right = [np.where(fine >= t, fine_right, coarse_right)[coarse >= t] for t in thresholds]
    assert np.mean([x.mean() >= 0.85 for x in right]) < 0.7


def test_too_few_images_are_reported_with_the_number_needed():
    with pytest.raises(fbjax.CalibrationError, match=r"at least 3\d\d calibration images.*has 50"):
        exit_threshold(simulate(50, 0), 0.01, 0.9)
    with pytest.raises(fbjax.CalibrationError, match=r"at least 3(,\d\d\d){3} "):
        exit_threshold(simulate(50, 0), 1e-9, 0.9)
    with pytest.raises(fbjax.CalibrationError, match="at least 390 calibration images"):
        answer_threshold(simulate(50, 0), LAST, 0.99, 0.9)
