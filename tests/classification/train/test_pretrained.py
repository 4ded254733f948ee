"""Training over a backbone, from files to answers, with a tiny checkpoint in a folder."""

import dataclasses
import json
import re
import shutil

import flax.linen as nn
import numpy as np
import pytest

import fbjax
from experiments import cars, images
from fbjax.classification.export.onnx_runtime import OnnxRuntime
from fbjax.classification.train.pretrained.trainer import PretrainedClassification
from fbjax.cli import predict
from fbjax.networks import registry
from fbjax.settings import Settings
from fbjax.training.workflow import run_task
from tests import backbones, exported, tiny

NAMES = ("warm/red", "warm/green", "cold/blue", "cold/dark")
NEW, NEW_LABELS = tiny.images(400, 7)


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


def results_of(run):
    return json.loads((run / "results.json").read_text())


def settings_and_data(home, source=None, **changes):
    settings = fbjax.PretrainedSettings(**{"backbone": str(home / "backbone")} | changes)
    source = source or home / "photos"
    return settings, fbjax.load_folders(source, pretrained=settings, data_dir=home / "cache")


def train(home, run, source=None, **changes):
    settings, data = settings_and_data(home, source, **changes)
    return run_task(PretrainedClassification(settings, data, home / "cache"), run)


def test_the_results_are_what_the_saved_model_does(home, model):
    results, test = results_of(home / "run"), settings_and_data(home)[1].test
    photos, truth = test.read(np.arange(len(test))), np.array(model.class_names)[test.labels]
    top1 = (model.probabilities(photos).argmax(-1) == test.labels).mean(1)
    assert top1.tolist() == results["top1"] == results["stateless_top1"] and top1[-1] > 0.6
    assert results["sizes"] == [8, 12, 16] and len(results["stateful_top1"]) == 3
    assert results["images"] == {"train": 204, "validation": 204, "calibration": 0, "test": 36}

    rows = [row for row in results["early_exit"] if not row["state"]]
    assert [row["max_drop"] for row in rows] == [0.01, 0.02]
    for row in rows:
        answers = model.classify(photos, max_drop=row["max_drop"], on_average=row["on_average"])
        assert answers.promise == row["promise"] and "on average" in answers.promise
        assert answers.macs.mean() == row["mean_macs"]
        assert (answers.names == truth).mean() == row["top1"]
    assert "top-1 with the state off and on" in (home / "run/report.html").read_text()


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


def test_only_new_or_damaged_features_are_computed(home, tmp_path, caplog):
    caplog.set_level("INFO", "fbjax")
    assert len([*(home / "cache/fbjax_features").rglob("*.npz")]) == 3 * 240
    more = tiny.write_folders(tmp_path / "more", 250, NAMES)  # Other noise, so other photos.
    for photo in sorted(more.rglob("*.png"))[:5]:
        (more.with_name("photos") / "warm/pink").mkdir(parents=True, exist_ok=True)
        photo.rename(more.with_name("photos") / "warm/pink" / photo.name)
    source = shutil.copytree(home / "photos", tmp_path / "photos", dirs_exist_ok=True)
    cut, lost, *_ = (home / "cache/fbjax_features").rglob("*.npz")
    cut.write_bytes(cut.read_bytes()[:100])
    lost.unlink()
    results = train(home, tmp_path / "run", source)
    computed = sum(map(int, re.findall(r"(\d+) of \d+ images are new", caplog.text)))
    assert computed == 3 * 5 + 2 and "pink" in results["class_names"]


def test_other_weights_in_the_same_folder_do_not_resume_a_run(home):
    backbones.write(home / "backbone", seed=1)
    try:
        with pytest.raises(fbjax.FbjaxError, match="other data"):
            train(home, home / "run")
    finally:
        backbones.write(home / "backbone")


def test_a_refusal_names_the_ways_out_and_each_works(home, tmp_path):
    model = fbjax.load(home / "run")
    with pytest.raises(fbjax.CalibrationError, match=r"on_average=True.*no labels.*min_confidence"):
        model.classify(NEW, max_drop=0.05)
    with pytest.raises(fbjax.DataError, match="trained on all 204"):
        model.calibrate(settings_and_data(home)[1].train.read(np.arange(204)))
    assert not model.classify(NEW, min_confidence=0.8).promise

    model.calibrate(NEW[:300])
    model.save(tmp_path / "saved")
    model = fbjax.load(tmp_path / "saved")
    answers = model.classify(NEW[300:], max_drop=0.2)
    assert "with probability 0.9, for images like the 300" in answers.promise
    assert answers.macs.mean() < model.classify(NEW[:1]).macs[0]
    assert np.mean(np.not_equal(answers.names, model.classify(NEW[300:]).names)) < 0.2
    with pytest.raises(fbjax.CalibrationError, match="min_accuracy needs labels"):
        model.classify(NEW, min_accuracy=0.9)

    model.calibrate(NEW, [NAMES[label].split("/")[1] for label in NEW_LABELS])
    assert {"fine", "coarse"} <= set(model.classify(NEW, min_accuracy=0.97).levels)


def test_the_command_says_which_promise_it_makes(home, capsys):
    arguments = [f"--model={home / 'run'}", "--json", str(home / "photos/warm/red")]
    assert predict.main([*arguments, "--max_drop=0.02", "--on_average"]) == 0
    out, error = capsys.readouterr()
    assert len(json.loads(out)) == 60 and "at most 2 in 100, on average" in error
    assert predict.main([*arguments, "--min_confidence=0"]) == 0
    out, error = capsys.readouterr()
    assert {row["iterations"] for row in json.loads(out)} == {1} and not error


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
    with pytest.raises(fbjax.SettingsError, match="float32 or bfloat16"):
        model.with_precision("float16")


def test_an_export_skips_the_sizes_that_classify_skips(home, model, tmp_path):
    fbjax.export_onnx(model, tmp_path)
    script, files = exported.script(tmp_path).Model(), sorted((home / "photos").rglob("?.png"))
    names, confidences = zip(*map(script.classify, files), strict=True)
    assert script.policy.iterations == (2,) and list(names) == model.classify(files).names
    np.testing.assert_allclose(confidences, model.classify(files).confidences, atol=1e-4)


def test_cars_takes_a_backbone(home, tmp_path):
    names = ("A Van 2000", "B Van 2000", "C Coupe 2001", "D Coupe 2001")
    source = tiny.write_folders(tmp_path / "cars", 48, names)
    cars.main(flags(home, source=source, workdir=tmp_path / "run", sizes=16, crop=False))
    pixels = fbjax.load(tmp_path / "run").pixels
    assert (pixels.size, pixels.stretch, results_of(tmp_path / "run")["groups"]) == (16, True, 2)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sizes": "10,16"}, "multiples of 4"),
        ({"sizes": "16,8"}, "must rise"),
        ({"adapter_ranks": "2,2,2"}, "fewer entries"),
        ({"init_from": "cifar100"}, "not both"),
        ({"backbone": "", "sizes": "8,16"}, "--sizes needs --backbone"),
    ],
)
def test_bad_settings_are_refused(home, tmp_path, changes, cause):
    with pytest.raises(fbjax.SettingsError, match=cause):
        images.main(flags(home, workdir=tmp_path / "run", **changes))
    assert not (tmp_path / "run").exists()


def test_onnx_runtime_skips_the_same_sizes(model, tmp_path):
    fbjax.export_onnx(model, tmp_path)
    other = model.with_runtime(OnnxRuntime(tmp_path))
    for options in ({}, {"min_confidence": 0.7}, {"max_drop": 0.05, "on_average": True}):
        ours, theirs = (x.classify(NEW[:50], **options) for x in (model, other))
        assert (ours.names, ours.macs.tolist()) == (theirs.names, theirs.macs.tolist())
    with pytest.raises(fbjax.SettingsError, match="ends after 3"):
        other.stream(NEW, 4)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Patches(Settings):
    """A family of backbones that is one convolution."""

    KIND, HEAD, CONVOLUTIONAL, CHECKPOINTS = "patches", "fc", True, "patches"
    stride = 4

    features: int

    class Network(nn.Conv):
        def __call__(self, images, adapter=None):
            return super().__call__(images).mean((1, 2))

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
    row = (registry.BACKBONE, "patches", Patches)
    monkeypatch.setattr(registry, "FAMILIES", [*registry.FAMILIES, row])
    results = train(home, tmp_path / "run", backbone=backbone, sizes=(8, 16))
    model, test = fbjax.load(tmp_path / "run"), settings_and_data(home)[1].test
    found = model.probabilities(test.read(np.arange(len(test)))).argmax(-1)
    assert (found == test.labels).mean(1).tolist() == results["top1"] > [0.6]
