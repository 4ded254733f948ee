"""Each promise of early exit, on a simulated cascade whose true risks are known."""

import functools
from unittest import mock

import numpy as np
import pytest

import fbjax
from fbjax.classification.evaluate.predictions import Predictions
from fbjax.classification.train.pretrained.heads import fit_head
from fbjax.classification.train.pretrained.mixing import fit_mixing
from fbjax.data.image_set import assign_folds
from fbjax.early_exit import promises
from fbjax.early_exit.promises import Calibration, Request, choose_policy
from fbjax.early_exit.rules import Policy
from fbjax.early_exit.runtime import Costs
from fbjax.early_exit.scoring import Outcomes, score
from tests.tiny import TAXONOMY

COSTS = Costs((1, 4, 12), skippable=True)
DRAWS = 200


def simulate(count, seed, labelled=True, hardness=1):
    """Three passes. The worst case: an early answer that differs from the last is wrong."""
    random = np.random.default_rng(seed)
    confidence = random.beta([[2], [5], [9]], hardness, (3, count)).astype(np.float32)
    agrees = random.random((3, count)) < 1 - (1 - confidence) * [[0.5], [0.4], [0]]
    right = agrees & (random.random(count) < 0.95) if labelled else agrees
    return Outcomes(confidence, right, confidence, right)


POPULATION = simulate(50_000, DRAWS)


@functools.cache
def true_drop(iterations, threshold):
    return score(POPULATION, Policy(iterations, threshold)).drops.mean()


def drops(request, count, labelled):
    known = (Calibration(simulate(count, seed, labelled), labelled) for seed in range(DRAWS))
    return np.array([true_drop(*choose_policy(x, request, COSTS)[:2]) for x in known])


def by_observed_drop(outcomes, max_drop, *_):
    """No correction: the boldest threshold that keeps the promise on these very images."""
    right = outcomes.fine_right
    harmed = np.sort(np.where(right[-1] & ~right, outcomes.fine_confidence, 0).max(0))[::-1]
    return float(harmed[int(max_drop * len(harmed))]) + 1e-6


@pytest.mark.parametrize("labelled", [True, False])
def test_max_drop_holds_with_its_probability_and_only_with_its_correction(labelled, monkeypatch):
    found = drops(Request(0.03), 400, labelled)
    assert np.mean(found <= 0.03) >= 0.9 and found.mean() > 0.005
    monkeypatch.setattr(promises, "exit_threshold", by_observed_drop)
    assert np.mean(drops(Request(0.03), 400, labelled) <= 0.03) < 0.8


@pytest.mark.parametrize("labelled", [True, False])
def test_max_drop_holds_on_average_and_only_with_its_correction(labelled, monkeypatch):
    found = drops(Request(0.02, on_average=True), 120, labelled)
    assert 0.01 < found.mean() <= 0.02 and np.mean(found <= 0.02) < 0.9  # The weaker promise.
    monkeypatch.setattr(promises, "average_exit_threshold", by_observed_drop)
    assert drops(Request(0.02, on_average=True), 120, labelled).mean() > 0.02


@pytest.mark.parametrize(("hardness", "iterations"), [(0.2, (0, 1, 2)), (6, (2,))])
def test_small_passes_run_only_where_they_pay(hardness, iterations):
    known, request = (
        Calibration(simulate(2000, 0, hardness=hardness)),
        Request(0.01, None, 0.9, True),
    )
    assert choose_policy(known, request, COSTS).iterations == iterations
    assert choose_policy(known, request, COSTS._replace(skippable=False)).iterations == (0, 1, 2)


def cross_validated_drop(seed):
    """Trains on 30 images a class, of which a small pass sees less, and scores 20,000 more."""
    random, labels = np.random.RandomState(seed), np.arange(20_120) % 4
    full = random.normal(3 * np.eye(4, 8)[labels])
    features = np.stack([full + random.normal(0, 1.2, full.shape), full]).astype(np.float16)
    folds = assign_folds(fbjax.ImageSet(labels[:120], None), 5)

    def logits(train, scored):
        heads = (
            fit_head(x[train], labels[train], TAXONOMY, fbjax.Objective(), 10) for x in features
        )
        return np.stack([head(x[scored]) for head, x in zip(heads, features, strict=True)])

    def outcomes(logits, rows):
        return Predictions.of_logits(mixing(logits), labels[rows], TAXONOMY).outcomes

    held = [np.flatnonzero(folds == fold) for fold in range(5)]
    unseen = np.concatenate([logits(np.setdiff1d(range(120), x), x) for x in held], 1)
    mixing = fit_mixing(unseen, labels[np.concatenate(held)], False)
    known = Calibration(outcomes(unseen, np.concatenate(held)), cross_validated=True)
    future = outcomes(logits(slice(120), slice(120, None)), slice(120, None))

    def drop():
        policy = choose_policy(known, Request(0.02, on_average=True), Costs((1, 50), True))
        return score(future, policy).drops.mean()

    corrected = drop()
    with mock.patch.object(promises, "average_exit_threshold", by_observed_drop):
        return corrected, drop()


@pytest.mark.slow
def test_cross_validation_holds_on_average_and_only_with_its_correction():
    corrected, uncorrected = np.mean([cross_validated_drop(seed) for seed in range(200)], 0)
    assert 0.01 < corrected <= 0.02 < uncorrected
