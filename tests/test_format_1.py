"""tests/format_1 holds runs that the first release wrote. Never write them again: migrate."""

import shutil
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import fbjax
from fbjax import storage
from fbjax.settings import from_dict
from fbjax.training.checkpoints import restore_checkpoint
from fbjax.training.sorting import Sorting
from tests import tiny

FOLDER = Path(__file__).parent / "format_1"
ANSWERS = storage.read_json(FOLDER / "answers.json")
# The checkpoint of step 45 falls in the middle of the zooms' turns.
OPTIONS = {"zooms": (0.75, 1.25), "views": True, "one_iteration_share": 0.8}


def test_the_saved_models_answer_as_they_did():
    images = tiny.images(4, 0)[0]
    classifier, estimator = fbjax.load(FOLDER / "classification"), fbjax.load(FOLDER / "pose")
    np.testing.assert_allclose(
        classifier.probabilities(images), ANSWERS["probabilities"], atol=1e-4
    )
    assert list(classifier.classify(images, min_accuracy=0.6).names) == ANSWERS["names"]
    np.testing.assert_allclose(estimator.joints(images[:1]), ANSWERS["joints"], atol=1e-2)
    assert fbjax.load(FOLDER / "sorting").sort([3, 9, 5, 4]) == [3, 4, 5, 9]


def test_the_runs_still_make_a_report(tmp_path):
    runs = [FOLDER / task for task in ("classification", "pose", "sorting")]
    fbjax.write_report(tmp_path / "page.html", runs)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "203 test images" in page and "PCKh" in page and "mova" in page


def test_a_stopped_run_resumes(tmp_path, caplog):
    caplog.set_level("INFO", "fbjax")
    folder = shutil.copytree(FOLDER / "classification", tmp_path / "run")
    (folder / "results.json").unlink()
    shutil.rmtree(folder / "model")
    results = fbjax.train_classifier(tiny.settings(**OPTIONS), tiny.data(), folder)
    assert "Resuming from step 45" in caplog.text
    saved = storage.read_json(FOLDER / "classification/results.json")
    assert results["top1"] == pytest.approx(saved["top1"], abs=0.02)
    models = (fbjax.load(run).variables for run in (folder, FOLDER / "classification"))
    chex.assert_trees_all_close(*models, atol=0.02)  # Another CPU rounds differently.


def test_the_states_of_the_other_optimisers_restore(tmp_path, caplog):
    """Their arrays are named after Optax's fields, which a later Optax may rename."""
    caplog.set_level("INFO", "fbjax")
    folder = shutil.copytree(FOLDER / "muon", tmp_path / "muon")
    fbjax.train_classifier(tiny.settings(optimizer="muon"), tiny.data(), folder)
    assert "Resuming from step 45" in caplog.text

    saved = storage.read_json(FOLDER / "sorting/settings.json")["settings"]
    fresh = Sorting(from_dict(fbjax.SorterSettings, saved)).initial_state(jax.random.key(0))
    folder = shutil.copytree(FOLDER / "sorting/checkpoints", tmp_path / "sorting")
    _, progress = restore_checkpoint(folder, fresh)
    assert progress.step == storage.read_json(FOLDER / "sorting/results.json")["steps"]


def test_a_model_that_was_saved_under_a_bracket_is_recovered():
    assert not (FOLDER / "bracket/arrays/manifest.ocdbt").exists()
    recovered, original = (fbjax.load(FOLDER / name) for name in ("bracket", "classification"))
    chex.assert_trees_all_equal(recovered.variables, original.variables)
