"""Telling an unknown image, on features whose classes are clusters."""

import numpy as np
import pytest

from fbjax.photos.backbones.familiarity import RATES, familiarity
from fbjax.photos.training import known as fitting

CENTRES = np.random.RandomState(0).normal(size=(12, 32))
UNRELATED = np.random.RandomState(1).normal(size=(2, 32))


def draw(count, seed, classes=range(6)):
    labels = np.resize(classes, count)
    return np.float32(np.random.RandomState(seed).normal(CENTRES[labels], 0.5)), labels


def fit_to(features, labels, series=None):
    series = np.arange(len(labels)) if series is None else series
    return fitting.fit_known(features, labels, series, UNRELATED)


def fit(count, seed=1):
    return fit_to(*draw(count, seed))


def shots(subjects, seed, classes=range(2)):
    """Seven of each subject."""
    features, labels = (x.repeat(7, 0) for x in draw(subjects, seed, classes))
    return np.float32(np.random.RandomState(seed).normal(features, 0.15)), labels


def test_it_is_the_share_of_left_out_training_images_that_are_less_like_the_rest(monkeypatch):
    for name in ("_WITHIN_CLASS", "_BETWEEN_CLASSES"):  # No two of these are one subject.
        monkeypatch.setattr(fitting, name, 0)
    (features, labels), (known, own) = draw(199, 1), fit(199)
    unit = features / np.linalg.norm(features, axis=1, keepdims=True)

    def likeness(x, rows):
        means = [unit[rows & (labels == label)].mean(0) for label in range(6)]
        return max(x @ mean / np.linalg.norm(mean) for mean in means) + (unit[rows] @ x).max()

    left_out = np.array([likeness(x, np.arange(199) != i) for i, x in enumerate(unit)])
    np.testing.assert_allclose(own, (left_out.argsort().argsort() + 1) / 200, atol=0.02, rtol=0.1)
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
        assert np.mean(own < rate) < 1.3 * rate
        assert np.mean(own < rate) > rate / 3 or count < 100  # Few photos call for caution.
    assert np.mean(theirs < 0.01) > 0.95


def test_what_is_kept_is_bounded_and_has_every_class(monkeypatch):
    monkeypatch.setattr(fitting, "MOST_EXAMPLES", 12)
    features, labels = draw(3000, 1, [0] * 95 + [1, 2, 3, 4, 5])
    known, _ = fit_to(features, labels)
    assert np.bincount((known.examples @ CENTRES.T).argmax(1)).tolist() == [2] * 6
    assert 0.005 < np.mean(familiarity(draw(3000, 2, labels[:100])[0], known) < 0.01) < 0.02


@pytest.mark.parametrize("subjects", [2, 4, 8])
def test_new_subjects_are_known_after_several_shots_of_a_few(subjects):
    fitted = [fit_to(*shots(subjects, seed))[0] for seed in range(20)]
    new, others = shots(100, 99)[0], draw(100, 98, range(6, 12))[0]
    own, theirs = (np.array([familiarity(x, known) for known in fitted]) for x in (new, others))
    assert np.mean(own < 0.01) < 0.01 and (subjects < 8 or np.mean(theirs < 0.01) > 0.5)


def test_the_fewer_the_photos_the_more_cautious_the_threshold():
    at_one_percent = [
        np.mean(
            [
                np.interp(0.01, RATES, fit_to(*draw(n, seed, [0, 1]))[0].quantiles)
                for seed in range(20)
            ]
        )
        for n in (10, 20, 50, 200)
    ]
    assert (np.diff(at_one_percent) > 0.05).all()


def test_one_still_scene_does_not_blind_the_model_to_other_things():
    features, labels = draw(200, 1)
    scene = np.float32(np.random.RandomState(0).normal(CENTRES[6], 0.01, (30, 32)))
    known, _ = fit_to(np.concatenate([features, scene]), np.r_[labels, [6] * 30])
    assert np.mean(familiarity(draw(500, 2, range(7, 12))[0], known) < 0.01) > 0.95


def test_a_fixed_camera_may_drift_a_little():
    random, labels = np.random.RandomState(0), np.arange(400) % 2
    known, _ = fit_to(np.float32(random.normal(CENTRES[0], 0.05, (400, 32))), labels)
    later = np.float32(random.normal(CENTRES[0], 0.15, (100, 32)))
    assert familiarity(later, known).min() >= 0.01 > familiarity(CENTRES[1:], known).max()
