"""What a calibration promises, on a simulated cascade whose true risks are known."""

import functools

import numpy as np
import pytest

import fbjax
from fbjax.inference.early_exit import thresholds
from fbjax.inference.early_exit.promises import Calibration, choose_policy
from fbjax.inference.early_exit.request import Request
from fbjax.inference.early_exit.rules import Policy
from fbjax.inference.early_exit.savings import early_exits, score_job
from fbjax.inference.early_exit.scoring import score
from tests.simulated import COSTS, outcomes

DRAWS = 200
POPULATION = outcomes(20_000, DRAWS)


@functools.cache
def true_drop(iterations, threshold):
    return score(POPULATION, Policy(iterations, threshold)).changed.mean()


def drops(request, count, costs):
    known = (Calibration(outcomes(count, seed)) for seed in range(DRAWS))
    return np.array([true_drop(*choose_policy(x, request, costs)[:2]) for x in known])


@pytest.mark.parametrize("follows", [(False, False, False), (False, True, True)])
def test_max_drop_holds_with_its_probability_and_only_with_its_test(follows, monkeypatch):
    arguments = Request(0.03), 400, COSTS._replace(follows=follows)
    found = drops(*arguments)
    assert np.mean(found <= 0.03) >= 0.9 and found.mean() > 0.01
    monkeypatch.setattr(thresholds, "most_errors", lambda count, rate, _: int(count * rate))
    assert np.mean(drops(*arguments) <= 0.03) < 0.8


@pytest.mark.parametrize(("hardness", "iterations"), [(0.2, (0, 1, 2)), (6, (2,))])
def test_small_passes_run_only_where_they_pay(hardness, iterations):
    known, request = Calibration(outcomes(2000, 0, hardness)), Request(0.01)
    assert choose_policy(known, request, COSTS).iterations == iterations
    for follows in ((False, True, True), (False, False, True)):
        found = choose_policy(known, request, COSTS._replace(follows=follows)).iterations
        assert found == ((0, 1, 2) if follows[1] or hardness < 1 else (1, 2))


@pytest.mark.parametrize("source", ["shipped", "cross_validated"])
def test_a_calibration_that_is_not_the_users_only_estimates(source):
    own = Calibration(outcomes(2000, 0))
    other = own._replace(**{source: True})
    assert len(choose_policy(own, Request(0.05), COSTS).iterations) > 1
    full = choose_policy(other, Request(0.05), COSTS)
    assert full.iterations == (2,) and "Every image gets the full model's" in full.promise
    promised, estimated = (choose_policy(x, Request(min_accuracy=0.9), COSTS) for x in (own, other))
    assert promised.answer_at == estimated.answer_at and "probability 0.9" in promised.promise
    assert estimated.promise.startswith("An estimate") and "probability" not in estimated.promise


@pytest.mark.parametrize(("max_drop", "needed"), [(0.01, 230), (0.02, 114)])
def test_one_image_too_few_runs_in_full_and_says_how_many_it_needs(max_drop, needed):
    easy = outcomes(needed, 0, 0.05)._replace(agrees=np.ones((3, needed), bool))
    enough, short = (Calibration(easy.take(np.arange(n))) for n in (needed, needed - 1))
    assert choose_policy(enough, Request(max_drop), COSTS).iterations[0] == 0
    policy = choose_policy(short, Request(max_drop), COSTS)
    assert policy.iterations == (2,) and f"`calibrate` on {needed} " in policy.promise


def test_no_threshold_lies_under_every_confidence_that_was_seen():
    easy = outcomes(300, 0, 0.2)._replace(agrees=np.ones((3, 300), bool))
    policy = choose_policy(Calibration(easy), Request(0.01), COSTS)
    assert policy.stop_at == pytest.approx(easy.fine_confidence.min(), abs=1e-3)


def test_both_promises_hold_in_a_job_that_checks_itself():
    request, kept = Request(0.03, 0.91), []
    for seed in range(12):
        found = score_job(Calibration(outcomes(3000, seed)), POPULATION, request, COSTS)
        assert found.sampled.any() and found.mean_macs(COSTS) < 7.5
        kept.append(found.changed.mean() <= 0.03 and found.answers_right.mean() >= 0.91)
    assert sum(kept) >= 11


@pytest.mark.parametrize("count", [500, 600, 800, 1200])
def test_a_larger_calibration_never_loses_a_promise_by_being_halved(count):
    right = np.ones((3, count), bool)
    known = Calibration(
        outcomes(count, 0, 0.2)._replace(fine_right=right, coarse_right=right, agrees=right)
    )
    policy = choose_policy(known, Request(0.01, 0.99), COSTS)
    assert (policy.iterations != (2,)) == (count == 1200) == ("most probable" in policy.promise)


def test_min_accuracy_needs_labels():
    for known in (None, Calibration(POPULATION, labelled=False)):
        with pytest.raises(fbjax.CalibrationError, match="needs labels"):
            choose_policy(known, Request(min_accuracy=0.9), COSTS)


def test_the_range_of_an_estimate_holds_most_jobs_and_narrows_with_more_images():
    jobs = (score_job(None, outcomes(10_000, seed), Request(0.01), COSTS) for seed in range(40))
    truths, widths = np.array([job.mean_macs(COSTS) for job in jobs]), []
    for count in (100, 2000):
        rows = (next(early_exits(outcomes(count, seed), COSTS)) for seed in range(6))
        low, high = np.array([row["macs_range"] for row in rows]).T[..., None]
        assert np.mean((low <= truths) & (truths <= high)) > 0.8
        widths.append(np.mean(high - low))
    assert widths[0] > 1.2 * widths[1]
