"""Training over a backbone, from files to answers, with a tiny checkpoint in a folder."""

import json

import numpy as np
import pytest

import fbjax
from fbjax.photos.training.trainer import PretrainedClassification
from tests import exported
from tests.over_backbone import settings_and_data, train


@pytest.fixture(scope="module")
def model(home):
    return fbjax.load(home / "run")


def test_adapters_teach_the_first_pass_and_survive_a_stop(home, model, tmp_path, monkeypatch):
    changes = {"adapter_ranks": (4,), "sizes": (8, 16), "calibration_share": 0.3}
    changes |= {"steps": 60, "log_every": 20, "learning_rate": 0.02}
    changes |= {"augmentation": fbjax.Augmentation(crop_padding=0)}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(PretrainedClassification, "_choose_looks", lambda *_: 1 / 0)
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
    assert (
        set(answers.macs) <= {*tuned.macs, tuned.macs[1] - tuned.macs[0]}
        and "probability 0.9" in answers.promise
    )

    fbjax.export_onnx(tuned, tmp_path / "onnx")
    np.testing.assert_allclose(
        exported.probabilities(tmp_path / "onnx", photos, 2), found, atol=1e-4
    )
