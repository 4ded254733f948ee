"""Training over a backbone, from files to answers, with a tiny checkpoint in a folder."""

import json

import numpy as np
import pytest

import fbjax
from experiments import images
from fbjax.classification.train.pretrained.trainer import PretrainedClassification
from fbjax.training.workflow import run_task
from tests import backbones, exported, tiny

NAMES = ("warm/red", "warm/green", "cold/blue", "cold/dark")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Photos, a backbone, a cache and a run, all from the command."""
    home = tmp_path_factory.mktemp("pretrained")
    tiny.write_folders(home / "photos", 240, NAMES)
    backbones.write(home / "backbone")
    images.main(flags(home, workdir=home / "run"))
    return home


@pytest.fixture(scope="module")
def model(home):
    return fbjax.load(home / "run")


def flags(home, **changes):
    paths = {"source": home / "photos", "backbone": home / "backbone", "data_dir": home / "cache"}
    return [f"--{name}={value}" for name, value in (paths | changes).items()]


def settings_and_data(home, source=None, **changes):
    settings = fbjax.PretrainedSettings(**{"backbone": str(home / "backbone")} | changes)
    source = source or home / "photos"
    return settings, fbjax.load_folders(source, pretrained=settings, data_dir=home / "cache")


def train(home, run, source=None, **changes):
    settings, data = settings_and_data(home, source, **changes)
    return run_task(PretrainedClassification(settings, data, home / "cache"), run)


def test_adapters_teach_the_first_pass_and_survive_a_stop(home, model, tmp_path, monkeypatch):
    changes = {"adapter_ranks": (4,), "state": True, "sizes": (8, 16), "calibration_share": 0.3}
    changes |= {"steps": 60, "log_every": 20, "learning_rate": 0.02}
    changes |= {"augmentation": fbjax.Augmentation(crop_padding=0)}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(PretrainedClassification, "_fit_heads", lambda *_: 1 / 0)
        train(home, tmp_path / "run", **changes)
    results, tuned = train(home, tmp_path / "run", **changes), fbjax.load(tmp_path / "run")
    first, *_, last = json.loads((tmp_path / "run/history.json").read_text())["rows"]
    assert results["steps"] == 60 and last["loss"] < 0.8 * first["loss"]
    assert results["top1"] == results["stateful_top1"]

    test = settings_and_data(home)[1].test
    photos = test.read(np.arange(len(test)))
    found = tuned.probabilities(photos)
    assert (found.argmax(-1) == test.labels).mean(1).tolist() == results["top1"]
    answers = tuned.classify(photos, max_drop=0.1)  # Held-out images give the strong promise.
    assert set(answers.macs) <= set(tuned.macs) and "probability 0.9" in answers.promise

    fbjax.export_onnx(tuned, tmp_path / "onnx")
    np.testing.assert_allclose(
        exported.probabilities(tmp_path / "onnx", photos, 2), found, atol=1e-4
    )
