"""tests/format_1 holds runs that the first release wrote. Never write them again: migrate."""

import dataclasses
import json
import shutil
import sys
from pathlib import Path
from unittest.mock import Mock

import chex
import jax
import numpy as np
import pytest

import fbjax
from experiments import cifar, pose
from fbjax import storage
from fbjax.modular.sorting.sorter import sorting_problem
from fbjax.modular.trainer import Teaching
from fbjax.settings import flatten, from_dict, from_flat
from fbjax.training.checkpoints import restore_checkpoint
from tests import stick_people, tiny, untidy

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
    settings = from_dict(fbjax.SorterSettings, saved)
    fresh = Teaching(settings, sorting_problem(settings.lessons)).initial_state(jax.random.key(0))
    folder = shutil.copytree(FOLDER / "sorting/checkpoints", tmp_path / "sorting")
    _, progress = restore_checkpoint(folder, fresh)
    assert progress.step == storage.read_json(FOLDER / "sorting/results.json")["steps"]


@pytest.mark.parametrize("regime", ["modular", "monolithic"])
def test_the_papers_sorter_has_the_arrays_that_its_checkpoints_had(regime):
    settings = fbjax.SorterSettings(regime=regime)  # Such a checkpoint is too large to keep here.
    task = Teaching(settings, sorting_problem(settings.lessons))
    arrays = storage.flatten_by_name(jax.eval_shape(task.initial_state, jax.random.key(0)))
    released = json.loads((FOLDER / "paper_sorter.json").read_text())[regime]
    assert {name: f"{x.dtype}{list(x.shape)}" for name, x in arrays.items()} == released


def test_a_model_that_was_saved_under_a_bracket_is_recovered():
    assert not (FOLDER / "bracket/arrays/manifest.ocdbt").exists()
    recovered, original = (fbjax.load(FOLDER / name) for name in ("bracket", "classification"))
    chex.assert_trees_all_equal(recovered.variables, original.variables)


# Each run in `RUNS` has a checkpoint from its middle in stopped/, and its end in finished/.
RUNS = FOLDER / "midway"
RESNET = {"network": "resnet", "widths": (4, 8), "strides": (2, 1), "depth": 4, "exits": (2,)}


def fine_tuned(folder):
    data = dataclasses.replace(tiny.data(), taxonomy=fbjax.Taxonomy(class_names=tuple("abcd")))
    settings = tiny.settings(init_from=FOLDER / "classification", iterations=4)
    fbjax.train_classifier(settings, data, folder)


def resnet(folder):
    fbjax.train_classifier(tiny.settings(**RESNET, last_only=True), tiny.data(), folder)


def aux_heads(folder):
    options = {"aux_heads": True, "aux_only": True, "init_from": RUNS / "resnet/finished"}
    settings = tiny.settings(**RESNET, **options, optimizer="muon")
    fbjax.train_classifier(settings, tiny.data(), folder)


def hourglass(folder):
    source = stick_people.write_json(folder.parent, stick_people.rows(folder.parent, 40))
    options = {"network": "resnet", "stem_widths": (4,), "stem_strides": (2,), "widths": (4,)}
    options |= {"strides": (2,), "depth": 2, "batch_size": 8, "steps": 20, "learning_rate": 0.02}
    fbjax.train_pose(from_flat(fbjax.PoseSettings, options), fbjax.load_mpii(source, 16), folder)


def folders(folder):
    source = untidy.write(folder.with_name("photos"))
    fbjax.train_classifier(tiny.settings(), fbjax.load_folders(source, 8), folder)


def sorter(folder):
    options = {"design": "local", "noise": 0, "length": 4, "init_from": "sorter"}
    options |= {"modules": ("swap",), "steps": 40, "log_every": 10, "batch_size": 16}
    fbjax.train_sorter(from_flat(fbjax.SorterSettings, options), folder)


@pytest.mark.parametrize("train", [fine_tuned, resnet, aux_heads, hourglass, folders, sorter])
def test_a_run_that_was_stopped_midway_ends_as_it_would_have(train, tmp_path, caplog):
    caplog.set_level("INFO", "fbjax")
    train(shutil.copytree(RUNS / train.__name__ / "stopped", tmp_path / "run"))
    assert "Resuming from step" in caplog.text
    runs = (tmp_path / "run", RUNS / train.__name__ / "finished")
    weights = (x.modules if train is sorter else x.variables for x in map(fbjax.load, runs))
    chex.assert_trees_all_close(*weights, atol=0.02)
    new, old = (storage.read_json(run / "results.json") for run in runs)
    assert new.keys() >= old.keys()
    for key in ("macs", "parameters", "virtual_depth", "graph_depth", "steps"):
        assert new.get(key) == old.get(key)
    withheld = {"calibration": 0} if train in (fine_tuned, aux_heads) else {}
    assert new.get("images", {}) == old.get("images", {}) | withheld


@pytest.mark.parametrize("name", ["fine_tuned", "resnet", "aux_heads", "hourglass"])
def test_a_model_keeps_its_answers_and_settings_when_loaded_and_saved_again(name, tmp_path):
    expected, run = json.loads((RUNS / "answers.json").read_text())[name], RUNS / name / "finished"
    settings = storage.read_json(run / "settings.json")["settings"]["architecture"]
    images = tiny.images(4, 0)[0]
    fbjax.load(run).save(tmp_path)
    for model in (fbjax.load(run), fbjax.load(tmp_path)):
        found = model.joints(images[:1]) if name == "hourglass" else model.probabilities(images)
        np.testing.assert_allclose(found, expected, atol=1e-2 if name == "hourglass" else 1e-4)
        assert model.architecture == fbjax.Architecture(**settings)


@pytest.mark.parametrize(
    ("module", "trainer", "task", "released"),
    [
        (cifar, "train_classifier", "classification", {"epochs": 6, "zooms": (1,)}),
        (pose, "train_pose", "pose", {"epochs": 40, "views": False}),
    ],
)
def test_a_run_keeps_the_preset_that_it_began_with(module, trainer, task, released, monkeypatch):
    def settings_for(workdir):
        with pytest.raises(SystemExit) as stopped:
            module.main([f"--workdir={workdir}", "--source=unused", "--seed=3"])
        return flatten(stopped.value.code).items()

    monkeypatch.setattr(module, trainer, lambda settings, *_: sys.exit(settings))
    monkeypatch.setattr(cifar, "check_folder", Mock())
    monkeypatch.setattr(cifar, "load_cifar100", Mock())
    monkeypatch.setattr(pose, "load_mpii", Mock(return_value=Mock(skipped=())))
    assert (released | {"seed": 3}).items() <= settings_for(FOLDER / task)
    assert not released.items() & settings_for(FOLDER / "new")
