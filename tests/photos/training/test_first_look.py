"""A model with a first look of its own backbone, as it runs with no option."""

import copy
import json

import numpy as np
import pytest

import fbjax
from experiments import images
from fbjax.cli import evaluate, predict
from fbjax.data.photo import read_photo
from fbjax.inference.early_exit.rules import DefaultExit
from fbjax.inference.early_exit.scheduler import one_image
from fbjax.inference.jax_runtime import JaxRuntime
from fbjax.photos.backbones.checkpoint import read_backbone
from fbjax.photos.backbones.hub import MOBILENET
from fbjax.photos.graphs import ranges
from fbjax.photos.training import defaults, exits, rounding
from tests import backbones, exported, frames, over_backbone, tiny

NEW = tiny.images(300, 7)[0]
ONE_PHOTO = 0.0051  # Training keeps its features in 16 bits, which may move one past a threshold.


@pytest.fixture(scope="module")
def site(home, tmp_path_factory):
    """Photos with a test split, a MobileNet, and a run in float32."""
    site = tmp_path_factory.mktemp("first_look")
    for split, count, seed in (("train", 400, 1), ("test", 200, 2)):
        tiny.write_folders(site / "photos" / split, count, over_backbone.NAMES, seed=seed)
    backbones.write_mobilenet(site / "mobilenet")
    train(home, site, site / "run")
    return site


def train(home, site, run, source=None, **changes):
    changes = {"first_backbone": str(site / "mobilenet"), "sizes": (16,)} | changes
    return over_backbone.train(home, run, source or site / "photos", **changes)


@pytest.fixture(scope="module")
def model(site):
    return fbjax.load(site / "run")


def in_jax(model):
    return model.with_runtime(JaxRuntime(model.network, model.variables, model.pixels, True))


def test_it_stops_early_with_no_option_and_never_with_max_drop_0(model):
    early, full = model.classify(NEW), model.classify(NEW, max_drop=0)
    assert set(early.iterations) == {1, 2} and set(full.iterations) == {2}
    assert np.not_equal(early.names, full.names).mean() < 0.03 and not full.promise
    np.testing.assert_allclose(full.confidences, model.probabilities(NEW)[-1].max(-1), 1e-5)
    assert [model.classify(x).iterations[0] for x in NEW[:20]] == early.iterations[:20].tolist()


def test_the_score_of_training_is_that_of_evaluate(site, model, capsys):
    found = model.evaluate(site / "photos", unknown_rate=0)
    wanted = over_backbone.results_of(site / "run")["default"]
    assert (
        found.top1 == pytest.approx(wanted["top1"], abs=ONE_PHOTO) and 0 < wanted["stopped"][0] < 1
    )
    assert found.stopped == pytest.approx(wanted["stopped"], abs=0.011)
    evaluate.main([f"--model={site / 'run'}", str(site / "photos")])
    assert "With no option: " in capsys.readouterr().out


def test_a_later_head_reads_the_first_looks_features_too(site, model):
    squares = np.stack([model.pixels.fit(tiny.Image.fromarray(x)) for x in NEW[:8]])
    small, params = read_backbone(str(site / "mobilenet")), model.variables["params"]
    own_input = (squares / 255 - [0.5, 0.4, 0.6]) / [0.1, 0.12, 0.15]
    config = model.network.config
    first = config.look(0).embed(small.config.build().bind({"params": small.params}), own_input)
    last = config.backbone.build().apply({"params": params["backbone"]}, model.preprocess(squares))
    units = [x.features / np.linalg.norm(x.features, axis=1, keepdims=True) for x in (last, first)]
    head = params["heads_1"]
    odds = np.exp(params["scales"][1] * (np.hstack(units) @ head["kernel"] + head["bias"]))
    for each in (model, in_jax(model)):
        found = each.probabilities(squares)[1]
        np.testing.assert_allclose(found, odds / odds.sum(1, keepdims=True), atol=2e-3)


def test_a_photo_unlike_the_training_photos_always_goes_on(model, strangers):
    bold, odd = copy.copy(model), sorted(strangers.glob("odd/*/*"))
    bold.default_exit = DefaultExit((0, 1), stop_at=0)
    photos = [read_photo(x, model.pixels) for x in (*odd, *NEW[:60])]
    first = [next(one_image(model.runtime, x, [0]))[0].familiarity for x in photos]
    goes_on = bold.classify([*odd, *NEW[:60]], unknown_rate=0).iterations == 2
    np.testing.assert_array_equal(goes_on, np.less(first, 0.15))
    assert goes_on[: len(odd)].mean() > 2 * goes_on[len(odd) :].mean() > 0


def test_a_promise_is_still_checked_and_a_copy_keeps_the_default(model, tmp_path):
    assert "as checked on a random" in model.classify(NEW, max_drop=0.05).promise
    model.with_precision("float32").save(tmp_path)
    assert fbjax.load(tmp_path).default_exit == model.default_exit


def test_the_export_stops_where_the_library_does(onnx_extra, site, model, tmp_path, capsys):
    files = sorted((site / "photos/test").rglob("*.png"))[::4]
    fbjax.export_onnx(model, tmp_path, unknown_rate=0)
    script, wanted = exported.script(tmp_path), model.classify(files, unknown_rate=0)
    found = list(map(script.Model().answer, files))
    assert [x.iterations[0] for x in found] == wanted.iterations.tolist()
    assert script.main(script.Model, [*map(str, files[:9]), "absent.png", str(files[9])]) == 1
    rows = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
    assert [(x[0], x[2]) for x in rows] == [*zip(map(str, files[:10]), wanted.names, strict=False)]


def test_int8_is_the_default_only_where_training_found_that_it_fits(
    openvino, home, site, tmp_path, monkeypatch, capsys, caplog
):
    monkeypatch.setattr(defaults, "_LEAST_MACS_FOR_INT8", 0)
    monkeypatch.setattr(exits, "BUDGET", 0.05)
    results = train(home, site, tmp_path / "fits")
    with monkeypatch.context() as patch:
        patch.setattr(rounding.Rounded, "loss", lambda *_: 0.05)
        assert train(home, site, tmp_path / "loses")["default"]["precision"] == "float32"

    monkeypatch.delattr(ranges, "measure_ranges")  # The model holds them.
    model = fbjax.load(tmp_path / "fits")
    assert results["default"]["precision"] == "int8"
    scored = model.evaluate(site / "photos", unknown_rate=0)
    assert scored.top1 == pytest.approx(results["default"]["top1"], abs=2 * ONE_PHOTO)
    rounded, exact = (x.classify(NEW) for x in (model, model.with_precision("float32")))
    moved = abs(rounded.confidences - exact.confidences)
    assert moved[exact.iterations == 1].max() == 0 and 1e-4 < moved.max() < 0.3
    full = model.classify(NEW, max_drop=0).confidences
    np.testing.assert_allclose(full, model.probabilities(NEW)[-1].max(-1), 1e-5)
    caplog.set_level("INFO", "fbjax")
    predict.main([f"--model={tmp_path / 'fits'}", "--json", str(site / "photos/test/warm/red")])
    assert ", in int8." in caplog.text and json.loads(capsys.readouterr().out)


def test_the_command_prints_the_score_as_it_will_run(home, site, tmp_path, capsys):
    options = {"first_backbone": site / "mobilenet", "source": site / "photos/train"}
    images.main(over_backbone.flags(home, workdir=tmp_path, **options))
    results, out = over_backbone.results_of(tmp_path), capsys.readouterr().out
    assert results["cross_validated"] and results["sizes"] in ([32, 16], [32, 8, 16])
    assert f"with no option, top-1 is {100 * results['default']['top1']:.2f}%" in out
    assert "32, first look" in out and "stop early" in (tmp_path / "report.html").read_text("utf-8")


def test_a_first_look_that_cannot_be_had_is_named_and_the_remedy_works(home, tmp_path):
    flags = over_backbone.flags(home, workdir=tmp_path / "run", sizes=16)
    with pytest.raises(fbjax.StorageError, match=r"has no config\.json.*--first_backbone="):
        images.main([*flags, f"--first_backbone={tmp_path}"])
    images.main([*flags, "--first_backbone="])
    assert over_backbone.results_of(tmp_path / "run")["sizes"] == [16]


def test_a_closer_look_follows_a_first_look(home, site, tmp_path):
    files = list(frames.write(tmp_path / "frames", 150))
    assert train(home, site, tmp_path / "run", tmp_path / "frames", sizes=(16, 32))["closer"]
    model = fbjax.load(tmp_path / "run")
    found, wanted = (x.probabilities(files[:6]) for x in (model, in_jax(model)))
    np.testing.assert_allclose(found, wanted, atol=2e-3)
    assert np.mean(np.equal(model.classify(files).names, [x.parent.name for x in files])) > 0.9


@pytest.mark.parametrize(
    ("changes", "wanted"),
    [
        ({}, MOBILENET),
        ({"backbone": "timm/resnet18.a1_in1k"}, MOBILENET),
        ({"backbone": "."}, ""),
        ({"backbone": MOBILENET}, ""),
        ({"sizes": (84, 224)}, ""),
        ({"first_backbone": ""}, ""),
    ],
)
def test_the_default_first_look_needs_a_hub_and_unset_sizes(changes, wanted):
    assert fbjax.PretrainedSettings(**changes).first_checkpoint() == wanted
