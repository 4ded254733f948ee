"""Training over a backbone, from files to answers, with a tiny checkpoint in a folder."""

import dataclasses
import json
import shutil

import flax.linen as nn
import numpy as np
import pytest

import fbjax
from experiments import images
from fbjax.cli import predict
from fbjax.photos.backbones import registry
from fbjax.photos.backbones.family import Embedding
from fbjax.photos.evaluation.text import describe
from fbjax.system.settings import Settings
from tests import backbones, tiny
from tests.over_backbone import NAMES, flags, results_of, train

NEW, NEW_LABELS = tiny.images(400, 7)


@pytest.fixture(scope="module")
def model(home):
    return fbjax.load(home / "run")


def test_without_one_every_photo_is_scored_and_then_learned_from(home, model):
    results, page = results_of(home / "run"), (home / "run/report.html").read_text("utf-8")
    assert results["cross_validated"] and results["top1"] == results["val_top1"]
    assert (
        results["images"]["test"]
        == results["images"]["train"]
        == len(model.trained_on.pixels)
        == 240
    )
    assert len(results["suspects"]) == round(240 * (1 - results["top1"][-1]))
    wanted = (
        "by cross-validation",
        "Suspect label 1",
        "Confusion matrix",
        "Recall",
        "A full pass scores",
    )
    assert all(words in page for words in wanted)
    assert not any(words in page for words in ("t-SNE", "nearest test", "state off"))


def test_a_photo_unlike_the_training_photos_is_unknown_by_default(model, strangers):
    answers = model.classify(strangers / "odd")
    assert set(answers.levels) == {"unknown"} and set(answers.names) == {None}
    assert set(model.classify(strangers / "odd", min_confidence=0).levels) == {"unknown"}
    assert None not in model.classify(strangers / "odd", unknown_rate=0).names
    few, many = (model.classify(NEW, unknown_rate=x).names.count(None) / 400 for x in (0.01, 0.2))
    assert few < 0.03 < many < 0.28


def test_evaluate_counts_naming_another_class_as_wrong(model, strangers):
    found, naming = (model.evaluate(strangers, min_accuracy=0.6, unknown_rate=x) for x in (0.01, 0))
    assert (found.images, found.others, found.others_unknown, found.skipped) == (220, 20, 20, [])
    assert [x["truth"] for x in naming.mistakes].count(None) == 20 and not naming.others_unknown
    files = sorted(strangers.rglob("*.png"))
    for scored, rate in ((found, 0.01), (naming, 0)):
        names = model.classify(files, min_accuracy=0.6, unknown_rate=rate).names
        right = [x in file.parts for x, file in zip(names, files, strict=True) if x]
        assert scored.checks[0]["measured"] == np.mean(right)
    only = model.evaluate(sorted(strangers.glob("odd/*/*")), [None] * 20)
    assert only.top1 == 1 and "100.0% (95% interval: 83.2 to 100.0%) of the 20" in describe(
        only, ""
    )


def test_a_full_answer_costs_the_last_size_alone(model):
    answers = model.classify(NEW[:16])
    assert set(answers.macs) == {model.macs[2] - model.macs[1]} and set(answers.iterations) == {3}
    np.testing.assert_allclose(answers.confidences, model.probabilities(NEW[:16])[2].max(-1))


def test_a_model_needs_neither_its_backbone_nor_the_cache(home, model, tmp_path):
    copy = shutil.copytree(home / "run/model", tmp_path / "copy")
    moved = home.rename(tmp_path / "away")
    try:
        found = fbjax.load(copy).probabilities(NEW[:16])
    finally:
        moved.rename(home)
    np.testing.assert_array_equal(found, model.probabilities(NEW[:16]))


def test_other_weights_in_the_same_folder_do_not_resume_a_run(home):
    backbones.write(home / "backbone", seed=1)
    try:
        with pytest.raises(fbjax.FbjaxError, match="other data"):
            train(home, home / "run")
    finally:
        backbones.write(home / "backbone")


def test_one_photo_at_a_time_stops_early_only_after_calibrating(home, tmp_path):
    model = fbjax.load(home / "run")
    assert model.classify(NEW[0], max_drop=0.2).promise.startswith("Every image gets the full")
    assert model.classify(NEW, min_accuracy=0.9).promise.startswith("An estimate")
    with pytest.raises(fbjax.DataError, match="trained on all 240"):
        model.calibrate(home / "photos")

    model.calibrate(NEW[:300])
    model.save(tmp_path / "saved")
    model = fbjax.load(tmp_path / "saved")
    answers = model.classify(NEW[380:], max_drop=0.2)
    assert "with probability 0.9, for images like the 300" in answers.promise
    assert answers.macs.mean() < model.classify(NEW[:1]).macs[0]
    assert np.mean(np.not_equal(answers.names, model.classify(NEW[380:]).names)) <= 0.3
    with pytest.raises(fbjax.CalibrationError, match="min_accuracy needs labels"):
        model.classify(NEW, min_accuracy=0.9)

    model.calibrate(NEW, [NAMES[label].split("/")[1] for label in NEW_LABELS])
    assert {"fine", "coarse"} <= set(model.classify(NEW, min_accuracy=0.97).levels)


def test_the_command_says_which_promise_it_makes(home, capsys):
    arguments = [f"--model={home / 'run'}", "--json", str(home / "photos/warm/red")]
    assert predict.main([*arguments, "--max_drop=0.02"]) == 0
    out, error = capsys.readouterr()
    assert len(json.loads(out)) == 60 and "Promise: Every image gets the full model's" in error
    assert predict.main([*arguments, "--min_confidence=0", "--unknown_rate=0"]) == 0
    out, error = capsys.readouterr()
    assert {row["iterations"] for row in json.loads(out)} == {1} and error.startswith("Work: ")


def test_bfloat16_is_close_and_only_on_request(home, model, tmp_path, capsys):
    exact, rounded = model.probabilities(NEW), model.with_precision("bfloat16")
    assert 1e-4 < np.abs(rounded.probabilities(NEW) - exact).max() < 0.2
    rounded.save(tmp_path / "saved")
    for other in (model, fbjax.load(tmp_path / "saved")):
        np.testing.assert_array_equal(other.probabilities(NEW), exact)

    folder = home / "photos/warm/red"
    predict.main([f"--model={home / 'run'}", "--json", "--precision=bfloat16", str(folder)])
    found = [row["confidence"] for row in json.loads(capsys.readouterr().out)]
    np.testing.assert_allclose(found, rounded.classify(folder).confidences, atol=1e-4)
    with pytest.raises(fbjax.SettingsError, match="bfloat16 or int8"):
        model.with_precision("float16")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sizes": "10,16"}, "multiples of 4"),
        ({"sizes": "16,8"}, "must rise"),
        ({"init_from": "cifar100"}, "not both"),
        ({"backbone": "", "sizes": "8,16"}, "--sizes needs --backbone"),
    ],
)
def test_bad_settings_are_refused(home, tmp_path, changes, cause):
    with pytest.raises(fbjax.SettingsError, match=cause):
        images.main(flags(home, workdir=tmp_path / "run", **changes))
    assert not (tmp_path / "run").exists()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Patches(Settings):
    """A family of backbones that is one convolution."""

    KIND, HEAD, CONVOLUTIONAL, CHECKPOINTS = "patches", "fc", True, "patches"
    stride, channels, CELL_SHIFT = 4, 16, 0

    features: int

    class Network(nn.Conv):
        def __call__(self, images, adapter=None):
            cells = super().__call__(images)
            return Embedding(
                cells.mean((1, 2)), cells, cells[..., 0] * 0 + 1 / cells[0, ..., 0].size
            )

    def build(self):
        return self.Network(self.features, (4, 4), 4, use_bias=False)

    @staticmethod
    def reads(description):
        return description.get("model_type") == "patches"

    @staticmethod
    def convert(description, tensors):
        kernel = tensors["embeddings.patch_embeddings.projection.weight"]
        return Patches(features=16), {"kernel": kernel.transpose(2, 3, 1, 0)}


def test_a_new_family_of_backbones_is_one_class_and_one_row(home, tmp_path, monkeypatch):
    backbone = backbones.write(tmp_path / "patches", model_type="patches")
    with pytest.raises(fbjax.SettingsError, match="model_type is 'patches'"):
        train(home, tmp_path / "run", backbone=backbone)
    monkeypatch.setitem(registry.FAMILIES, "patches", Patches)
    results = train(home, tmp_path / "run", backbone=backbone, sizes=(8, 16))
    names = fbjax.load(tmp_path / "run").classify(NEW).names
    right = [f"/{name}" in NAMES[label] for name, label in zip(names, NEW_LABELS, strict=True)]
    assert 0.6 < np.mean(right) == pytest.approx(results["top1"][-1], abs=0.08)
