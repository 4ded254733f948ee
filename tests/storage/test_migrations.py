"""Models and runs that each release wrote, in tests/fixtures, open with the same answers."""

import contextlib
import dataclasses
import json
import shutil

import chex
import jax
import numpy as np
import pytest
from PIL import Image

import fbjax
from fbjax.cli import calibrate
from fbjax.modular.sorting.sorter import sorting_problem
from fbjax.modular.trainer import AgentTask
from fbjax.storage.arrays import flatten_by_name
from fbjax.storage.bundles import read_bundle, read_json
from fbjax.storage.models import locate
from fbjax.system.settings import from_dict
from fbjax.training.checkpoints import restore_checkpoint
from fbjax.training.supervised import Supervised
from tests import released_runs, tiny
from tests.processes import FIXTURES
from tests.resumed import assert_ends_alike, stopped

FOLDER = FIXTURES / "format_1"
ANSWERS = read_json(FOLDER / "answers.json")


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


def test_a_sorters_checkpoint_restores(tmp_path):
    saved = read_json(FOLDER / "sorting/settings.json")["settings"]
    settings = from_dict(fbjax.SorterSettings, saved)
    fresh = AgentTask(settings, sorting_problem(settings.lessons)).initial_state(jax.random.key(0))
    folder = shutil.copytree(FOLDER / "sorting/checkpoints", tmp_path / "sorting")
    _, progress = restore_checkpoint(folder, fresh)
    assert progress.step == read_json(FOLDER / "sorting/results.json")["steps"]


@pytest.mark.parametrize("regime", ["modular", "monolithic"])
def test_the_papers_sorter_has_the_arrays_that_its_checkpoints_had(regime):
    settings = fbjax.SorterSettings(regime=regime)  # Such a checkpoint is too large to keep here.
    task = AgentTask(settings, sorting_problem(settings.lessons))
    arrays = flatten_by_name(jax.eval_shape(task.initial_state, jax.random.key(0)))
    released = json.loads((FOLDER / "paper_sorter.json").read_text())[regime]
    assert {name: f"{x.dtype}{list(x.shape)}" for name, x in arrays.items()} == released


def test_a_model_that_was_saved_under_a_bracket_is_recovered():
    assert not (FOLDER / "bracket/arrays/manifest.ocdbt").exists()
    recovered, original = (fbjax.load(FOLDER / name) for name in ("bracket", "classification"))
    chex.assert_trees_all_equal(recovered.variables, original.variables)


# Each run in `RUNS` has a checkpoint from its middle in stopped/, and its end in finished/.
RUNS = FOLDER / "midway"


@pytest.mark.parametrize("name", ["fine_tuned", "resnet", "aux_heads", "hourglass"])
def test_a_model_keeps_its_answers_and_settings_when_loaded_and_saved_again(name, tmp_path):
    expected, run = json.loads((RUNS / "answers.json").read_text())[name], RUNS / name / "finished"
    settings = read_json(run / "settings.json")["settings"]["architecture"]
    images = tiny.images(4, 0)[0]
    fbjax.load(run).save(tmp_path)
    for model in (fbjax.load(run), fbjax.load(tmp_path)):
        found = model.joints(images[:1]) if name == "hourglass" else model.probabilities(images)
        np.testing.assert_allclose(found, expected, atol=1e-2 if name == "hourglass" else 1e-4)
        assert model.architecture == fbjax.Architecture(**settings)


SECOND = FIXTURES / "format_2"
NAMES = ["feedback", "resnet", "own", "photos", "photos_tuned", "state", "hourglass", "adder"]


@pytest.mark.parametrize("name", NAMES)
def test_a_model_of_format_2_answers_as_it_did_also_when_saved_again(name, tmp_path):
    numbers, exact = json.loads((SECOND / "answers.json").read_text())[name]
    released_runs.load(SECOND / name, name).save(tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_text())["format_version"] == 4
    found = released_runs.answers(released_runs.load(tmp_path, name))
    np.testing.assert_allclose(found[0], numbers, atol=1e-4)
    assert found[1] == (exact if name in ("adder", "hourglass") else exact[:2])  # Not `on_average`.
    assert read_bundle(tmp_path).arrays.keys() == read_bundle(SECOND / name / "model").arrays.keys()


THIRD = FIXTURES / "format_3"


@pytest.mark.parametrize("name", ["mirrored", "mirrored_tuned"])
def test_a_model_of_format_3_answers_as_it_did_and_loses_its_thumbnails_when_saved(name, tmp_path):
    numbers, exact = json.loads((THIRD / "answers.json").read_text())[name]
    folder = shutil.copytree(THIRD / name, tmp_path / "run") / "model"
    photos = sorted(released_runs.write_mirrored(tmp_path / "photos").glob("*/*"))
    larger = [Image.open(file).resize((64, 48)) for file in photos]
    for has_thumbnails in (True, False):
        assert ("trained_on.thumbnails" in read_bundle(folder).arrays) == has_thumbnails
        found = released_runs.answers(model := fbjax.load(folder))
        np.testing.assert_allclose(found[0], numbers, atol=1e-4)
        scored = model.evaluate(larger, [file.parent.name for file in photos])
        trained = read_json(THIRD / name / "results.json")["images"]["train"]
        assert found[1] == exact and scored.lookalikes + scored.trained_on == trained
        model.save(folder)


def test_a_shipped_calibration_stays_an_estimate_when_saved_and_a_users_own_a_promise(tmp_path):
    fbjax.load("cifar100").save(tmp_path)
    for model in ("cifar100", tmp_path, SECOND / "photos"):
        assert fbjax.load(model).classify([], min_accuracy=0.6).promise.startswith("An estimate")
    assert read_bundle(locate("imagenet")).description["calibration"]["shipped"]
    own = fbjax.load(SECOND / "resnet").classify([], max_drop=0.05).promise
    assert own.startswith("Top-1 falls by at most 5 in 100, with probability 0.9, for images like")


def test_an_earlier_model_over_a_backbone_names_every_image():
    model, strange = fbjax.load(SECOND / "photos"), np.zeros((8, 8, 3), np.uint8)
    assert model.classify(strange).levels == ["fine"]
    with pytest.raises(fbjax.SettingsError, match="cannot tell unknown"):
        model.classify(strange, unknown_rate=0.05)


def test_an_earlier_calibration_of_format_2_comes_back(tmp_path, capsys):
    calibrate.main([f"--model={SECOND / 'feedback'}", "--undo", f"--out={tmp_path / 'model'}"])
    held_out = read_json(SECOND / "feedback/results.json")["images"]["calibration"]
    assert f"Calibrated on {held_out} labelled" in capsys.readouterr().out


def test_results_of_every_format_have_one_schema(tiny_run):
    today = read_json(tiny_run / "results.json")
    for name in NAMES[:6]:
        results = read_json(SECOND / name / "results.json")
        state = name not in ("photos", "photos_tuned")
        (curve,) = results["trade_off"].values()
        assert (
            curve.keys() == today["trade_off"]["stateful"].keys()
            and results["follows"][-1] == state
        )
        shared = today["early_exit"][0].keys() - {"job_images", "macs_range"}
        assert all(row.keys() >= shared for row in results["early_exit"])


@pytest.mark.parametrize(
    "run", ["format_1/classification", "format_2/feedback", "format_2/state", "format_3/mirrored"]
)
def test_an_old_runs_own_report_opens(run, tmp_path):
    fbjax.write_report(tmp_path / "page.html", [FIXTURES / run])
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "% right" in page and ("Not recorded" in page) == ("format_1" in run)


def test_a_run_of_format_1_that_may_have_held_out_other_images_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = stopped(FOLDER / "classification")
    settings = from_dict(fbjax.ClassifierSettings, read_json(run / "settings.json")["settings"])
    data = dataclasses.replace(tiny.data(), train=tiny.data().train.select(np.arange(68)))
    with pytest.raises(fbjax.StorageError, match=r"held out other images.*--init_from"):
        tiny.fit(run, settings, data)


@pytest.mark.parametrize("trains", [True, False])
def test_a_resume_passes_only_if_it_trains(trains, tmp_path, monkeypatch):
    """tests/end_to_end resumes every other kind of run."""
    monkeypatch.chdir(tmp_path)
    if not trains:
        monkeypatch.setattr(Supervised, "stage", lambda *_: None)
    settings = fbjax.ClassifierSettings(steps=40, checkpoint_every=20, calibration_share=0.2)
    tiny.fit(run := stopped(SECOND / "own"), settings, network=released_runs.Own())
    with contextlib.nullcontext() if trains else pytest.raises(AssertionError, match="short of"):
        assert_ends_alike(run, SECOND / "own", SECOND / "own/checkpoints")
