"""Runs that a release began go on today, or say why not and start a new run."""

import dataclasses
import shlex
import shutil
from pathlib import Path

import chex
import numpy as np
import pytest

import fbjax
from experiments import images
from fbjax.storage.bundles import read_json, write_json
from fbjax.system.settings import flatten, from_flat
from fbjax.training.checkpoints import read_newest
from tests import backbones, released_runs, stick_people, tiny, untidy
from tests.processes import FIXTURES
from tests.released_runs import RESNET
from tests.resumed import assert_ends_alike, stopped, weights

MIDWAY = FIXTURES / "format_1/midway"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO", "fbjax")


def classification(folder):
    # Its checkpoint falls in the middle of the zooms' turns.
    tiny.fit(folder, tiny.settings(zooms=(0.75, 1.25), views=True, one_iteration_share=0.8))


def sorter(folder):
    options = {"design": "local", "noise": 0, "length": 4, "init_from": "sorter"}
    options |= {"modules": ("swap",), "steps": 40, "log_every": 10, "batch_size": 16}
    fbjax.train_sorter(from_flat(fbjax.SorterSettings, options), folder)


RESUMED = {
    "format_1/classification": classification,
    "format_1/midway/resnet/stopped": released_runs.resnet,
    "format_1/midway/hourglass/stopped": lambda folder: released_runs.hourglass(folder, "resnet"),
    "format_1/midway/sorter/stopped": sorter,
    **{
        f"format_2/{name}": getattr(released_runs, name)
        for name in ("feedback", "resnet", "own", "hourglass", "adder")
    },
    "format_3/own": released_runs.own,
}


@pytest.mark.parametrize("name", RESUMED)
def test_a_stopped_run_ends_as_it_would_have(name, caplog):
    RESUMED[name](run := stopped(FIXTURES / name))
    assert "Resuming from step" in caplog.text
    finished = FIXTURES / name.replace("stopped", "finished")
    assert_ends_alike(run, finished, FIXTURES / name / "checkpoints")


@pytest.mark.parametrize("name", ["photos", "state"])
def test_a_run_over_a_frozen_backbone_finishes_on_all_of_its_photos(name):
    run = stopped(finished := FIXTURES / "format_2" / name)
    with pytest.raises(fbjax.StorageError, match="whole_frame is False, not True"):
        released_runs.photos(run, whole_frame=True)
    images.main(
        ["photos", "--backbone=backbone", f"--workdir={run}"]
    )  # It keeps the run's framing.
    new, old = (read_json(each / "results.json") for each in (run, finished))
    assert new["images"]["train"] == old["images"]["train"] + old["images"]["test"]
    assert new["top1"] == pytest.approx(old["val_top1"], abs=0.03)
    ours, theirs = (fbjax.load(x).probabilities(tiny.images(200, 1)[0]) for x in (run, finished))
    assert np.mean(ours.argmax(-1) == theirs.argmax(-1)) > 0.95


def test_a_run_that_was_training_adapters_finishes_without_them(caplog):
    run = stopped(finished := FIXTURES / "format_2/photos_tuned")
    released_runs.write_bitmaps("photos", 500)
    images.main(["photos", f"--backbone={backbones.write(Path('backbone'))}", f"--workdir={run}"])
    assert "finishes without them" in caplog.text and "adapters" not in fbjax.load(run).variables
    new, old = (read_json(each / "results.json") for each in (run, finished))
    assert new["top1"][-1] == pytest.approx(old["top1"][-1], abs=0.05)


def test_muons_state_restores(caplog):
    """Its arrays are named after Optax's fields, which a later Optax may rename."""
    tiny.fit(stopped(FIXTURES / "format_1/muon"), tiny.settings(optimizer="muon"))
    assert "Resuming from step 45" in caplog.text


def test_a_run_that_began_from_former_shipped_weights_resumes(caplog):
    released, shape = "030247208495067c", fbjax.load("cifar100_paper").architecture
    settings = fbjax.ClassifierSettings(
        architecture=shape, init_from="cifar100_paper", steps=4, checkpoint_every=2, batch_size=16
    )
    tiny.fit("finished", settings)
    record = read_json((run := stopped("finished")) / "settings.json")
    assert record["facts"]["checksum of init_from"] != released

    write_json(run / "settings.json", record | {"data": "colours+0123456789abcdef"})
    with pytest.raises(fbjax.StorageError, match="the model to start from"):
        tiny.fit(run, settings)
    write_json(run / "settings.json", record | {"data": f"colours+{released}"})
    shutil.rmtree(run / "checkpoints/4")
    tiny.fit(run, settings)
    assert "Resuming from step 2" in caplog.text
    chex.assert_trees_all_equal(weights(run), weights(Path("finished")))


def test_a_command_resumes_with_the_runs_own_settings(caplog):
    run, source = (
        stopped(finished := FIXTURES / "format_2/feedback"),
        released_runs.write_bitmaps("photos", 500),
    )
    images.main([f"--source={source}", f"--workdir={run}"])
    assert_ends_alike(run, finished, finished / "checkpoints")


def assert_starts_from(run, parent):
    start = read_newest(parent / "checkpoints")[1].arrays
    chex.assert_trees_all_close(found := weights(run), {k: start[k] for k in found}, atol=1e-6)


def test_a_run_whose_data_reads_differently_says_so_and_its_remedy_works():
    run, source = stopped(MIDWAY / "folders/stopped"), f"--source={untidy.write(Path('photos'))}"
    with pytest.raises(fbjax.StorageError, match="other data") as refusal:
        images.main([source, f"--workdir={run}", "--image_size=8"])
    remedy = shlex.split(str(refusal.value).partition(", add ")[2])
    images.main([source, "--workdir=new", *remedy, *tiny.flags(steps=1, learning_rate=1e-9)])
    assert_starts_from(Path("new"), run)
    assert not fbjax.load("new").calibration  # The old run may have trained on any of the images.


@pytest.mark.parametrize("name", ["fine_tuned", "aux_heads"])
def test_a_run_that_held_out_other_images_is_not_resumed(name):
    """Its parent has no record of what it trained on, so today nothing is kept for calibration."""
    run, data = stopped(MIDWAY / name / "stopped"), tiny.data()
    if name == "fine_tuned":
        data = dataclasses.replace(data, taxonomy=fbjax.Taxonomy(class_names=tuple("abcd")))
        options, parent = {"iterations": 4}, FIXTURES / "format_1/classification"
    else:
        options = RESNET | {"aux_heads": True, "aux_only": True, "optimizer": "muon"}
        parent = MIDWAY / "resnet/finished"
    with pytest.raises(fbjax.StorageError, match=r"held out other images.*--init_from=run"):
        tiny.fit(run, tiny.settings(**options, init_from=parent), data)
    still = {"steps": 1, "learning_rate": 1e-9, "adam_rate": 0}
    tiny.fit("new", tiny.settings(**options, **still, init_from=run), data)
    assert_starts_from(Path("new"), run)


def test_a_run_on_near_copies_says_that_they_are_now_series_and_can_start_another():
    run = stopped(FIXTURES / "format_3/mirrored")
    with pytest.raises(fbjax.StorageError, match=r"other data.*--init_from=run"):
        released_runs.mirrored(run)
    settings = tiny.settings(steps=1, learning_rate=1e-9, init_from=run)
    tiny.fit("new", settings, fbjax.load_folders("photos", 8))
    assert_starts_from(Path("new"), run)


def test_a_stopped_pose_run_can_start_another():
    run, source = stopped(FIXTURES / "format_2/hourglass"), Path("mpii")
    data = fbjax.load_mpii(stick_people.write_json(source, stick_people.rows(source, 30)), 16)
    saved = flatten(read_json(run / "settings.json")["settings"])
    with pytest.raises(fbjax.StorageError, match=r"number of people was 40.*--init_from=run"):
        fbjax.train_pose(from_flat(fbjax.PoseSettings, saved), data, run)
    changes = {"steps": 1, "learning_rate": 1e-9, "init_from": run}
    fbjax.train_pose(from_flat(fbjax.PoseSettings, saved | changes), data, "new")
    assert_starts_from(Path("new"), run)
