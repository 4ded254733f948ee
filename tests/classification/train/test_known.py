"""Telling an unknown image, on features whose classes are clusters."""

import numpy as np
import pytest

from fbjax.classification.train.pretrained import known as fitting
from fbjax.networks.backbones.familiarity import RATES, familiarity

CENTRES = np.random.RandomState(0).normal(size=(12, 32))


def draw(count, seed, classes=range(6)):
    labels = np.resize(classes, count)
    return np.float32(np.random.RandomState(seed).normal(CENTRES[labels], 0.5)), labels


def fit(count, seed=1):
    return fitting.fit_known(*draw(count, seed), np.ones(count, bool))


def test_it_is_the_share_of_left_out_training_images_that_are_less_like_the_rest():
    (features, labels), (known, own) = draw(199, 1), fit(199)
    unit = features / np.linalg.norm(features, axis=1, keepdims=True)

    def likeness(x, rows):
        means = [unit[rows & (labels == label)].mean(0) for label in range(6)]
        return max(x @ mean / np.linalg.norm(mean) for mean in means) + (unit[rows] @ x).max()

    left_out = np.array([likeness(x, np.arange(199) != i) for i, x in enumerate(unit)])
    np.testing.assert_allclose(own, (left_out.argsort().argsort() + 1) / 200, atol=0.2, rtol=0.1)
    new = draw(50, 2)[0]
    scores = [likeness(x / np.linalg.norm(x), labels >= 0) for x in new]
    wanted = np.interp(scores, np.quantile(left_out, RATES, method="weibull"), RATES)
    np.testing.assert_allclose(familiarity(new, known), wanted, atol=0.01)


@pytest.mark.parametrize("count", [18, 300])
def test_known_images_are_turned_away_at_the_rate_asked_and_others_nearly_always(count):
    new, others = draw(1000, 99)[0], draw(1000, 98, range(6, 12))[0]
    fitted = [fit(count, seed)[0] for seed in range(30)]
    own, theirs = (np.array([familiarity(x, known) for known in fitted]) for x in (new, others))
    for rate in (0.01, 0.1):
        assert rate / 20 < np.mean(own < rate) < 1.3 * rate
    assert np.mean(theirs < 0.01) > 0.95


def test_what_is_kept_is_bounded_and_has_every_class(monkeypatch):
    monkeypatch.setattr(fitting, "MOST_EXAMPLES", 12)
    features, labels = draw(3000, 1, [0] * 95 + [1, 2, 3, 4, 5])
    known, _ = fitting.fit_known(features, labels, labels >= 0)
    assert np.bincount((known.examples @ CENTRES.T).argmax(1)).tolist() == [2] * 6
    assert 0.005 < np.mean(familiarity(draw(3000, 2, labels[:100])[0], known) < 0.01) < 0.02
