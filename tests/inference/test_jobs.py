"""A job checks `max_drop` on a random sample of its own images."""

import itertools

import numpy as np
import pytest

from fbjax.data import inputs
from fbjax.inference import jobs
from fbjax.inference.early_exit.promises import Calibration
from tests import simulated

COUNT, MAX_DROP = 800, 0.05


@pytest.fixture
def model(tiny_run):
    return simulated.model(tiny_run)


def share_broken(model, make_job, draws):
    found = [model.classify(make_job(seed), max_drop=MAX_DROP) for seed in range(draws)]
    assert np.mean([x.macs.mean() for x in found]) < 7.5  # The full model takes 8.
    return np.mean([np.mean(np.not_equal(x.names, model.class_names[1])) > MAX_DROP for x in found])


def overconfident(seed):
    return simulated.images(simulated.outcomes(COUNT, seed, 0.5, overconfidence=0.05))


def easy_first(seed):
    """Its first images have no sure answer that is wrong, and the rest have many."""
    found = simulated.outcomes(COUNT, seed, 0.5, overconfidence=0.05)
    return simulated.images(found.take(np.argsort(-found.agrees.sum(0), kind="stable")))


def test_it_holds_for_a_job_unlike_the_calibration(model):
    easy = simulated.outcomes(2000, 0, 0.5)._replace(agrees=np.ones((3, 2000), bool))
    model.calibration = Calibration(easy)
    assert share_broken(model, overconfident, 50) <= 0.1
    singly = [model.classify(image, max_drop=MAX_DROP).names[0] for image in overconfident(0)]
    assert np.mean(np.not_equal(singly, model.class_names[1])) > 2 * MAX_DROP


def test_it_holds_for_a_job_sorted_from_easy_to_hard_only_if_the_sample_is_random(
    model, monkeypatch
):
    assert share_broken(model, easy_first, 50) <= 0.1
    monkeypatch.setattr(jobs, "sample_order", np.arange)
    assert share_broken(model, easy_first, 5) == 1


def test_the_sample_gets_the_full_answer_and_counts_as_work(model):
    answers, full = (model.classify(overconfident(0), max_drop=x) for x in (MAX_DROP, None))
    sampled = answers.macs == 12
    size = int(answers.promise.partition("a random ")[2].split()[0])
    assert 45 <= size <= sampled.sum() < COUNT and (answers.iterations[sampled] == 3).all()
    last = answers.iterations == 3
    np.testing.assert_array_equal(answers.confidences[last], full.confidences[last])


@pytest.mark.parametrize("count", [0, 1, 134])
def test_a_small_job_runs_in_full_and_says_what_would_do(model, count):
    answers = model.classify(overconfident(0)[:count], max_drop=MAX_DROP)
    assert answers.macs.tolist() == [8] * count and "a job of 135 images" in answers.promise
    assert "a random 45 " in model.classify(overconfident(0)[:135], max_drop=MAX_DROP).promise


def test_any_form_of_a_job_gives_the_same_answers(model):
    images, buffer = overconfident(0), np.zeros((8, 8, 3), np.uint8)
    wanted = model.classify(images, max_drop=MAX_DROP)
    for form in (list(images), (np.copyto(buffer, image) or buffer for image in images)):
        found = model.classify(form, max_drop=MAX_DROP)
        assert (found.names, found.macs.tolist()) == (wanted.names, wanted.macs.tolist())


def test_an_iterator_too_long_to_hold_rests_on_the_users_calibration(model, monkeypatch):
    monkeypatch.setattr(inputs, "_MOST_HELD_BYTES", 100_000)
    images = overconfident(0)
    assert set(model.classify(iter(images), max_drop=MAX_DROP).macs) == {8}
    model.calibration = Calibration(simulated.outcomes(500, 1, 0.2))
    answers = model.classify(itertools.chain(images), max_drop=MAX_DROP)
    assert len(answers) == COUNT and "like the 500 calibration" in answers.promise
    assert answers.iterations.min() < 3


def test_a_doubtful_image_does_not_stop_at_a_small_look(model):
    found = simulated.outcomes(3, 0)
    found.fine_confidence[:], found.agrees[:] = 1, True
    found.familiarity[:] = [[1, 0.05, 0], [1, 0.05, 0], [1, 0.05, 0]]
    answers = model.classify(images := simulated.images(found), min_confidence=0.9)
    assert answers.iterations.tolist() == [1, 3, 3] and answers.levels == [
        "fine",
        "fine",
        "unknown",
    ]
    assert answers.names[2] is None
    assert model.classify(images, unknown_rate=0.1).levels == ["fine", "unknown", "unknown"]
    always = model.classify(images, min_confidence=0.9, unknown_rate=0)
    assert set(always.levels) == {"fine"} and set(always.iterations) == {1}


def test_naming_an_image_that_the_full_model_calls_unknown_counts_as_a_change(model):
    found = simulated.outcomes(COUNT, 0, 0.2)._replace(agrees=np.ones((3, COUNT), bool))
    found.familiarity[2, ::4] = 0
    levels = model.classify(simulated.images(found), max_drop=MAX_DROP).levels
    assert levels.count("unknown") >= COUNT * (1 / 4 - MAX_DROP)


def test_only_a_jobs_own_sample_promises_anything_of_that_job(model):
    model.calibration = Calibration(simulated.outcomes(2000, 0, 0.5))
    words, job = "a rate over many images, and not for this call", overconfident(0)
    assert words in model.classify(job[:20], max_drop=MAX_DROP).promise
    assert words in model.classify(job, min_accuracy=0.8).promise
    assert words not in model.classify(job, max_drop=MAX_DROP).promise
