"""The fast path on a CPU, against JAX."""

import copy
import dataclasses
import functools
import json
import re
import shutil

import jax
import numpy as np
import onnx
import pytest

import fbjax
from fbjax.cli import calibrate, evaluate, export, predict
from fbjax.data.pixels import PixelFormat
from fbjax.deploy.onnx_runtime import OnnxRuntime
from fbjax.inference import trace_cache
from fbjax.inference.early_exit.runtime import Batch
from fbjax.inference.jax_runtime import JaxRuntime
from fbjax.networks.image_network import variable_shapes
from fbjax.photos.backbones.multiscale import BackbonePass, MultiScaleConfig, MultiScaleNetwork
from fbjax.photos.backbones.resnet import ResNetConfig
from fbjax.photos.backbones.vit import ViTConfig
from fbjax.photos.graphs import graph_runtime, ranges
from fbjax.photos.training.features import FeatureStore
from fbjax.photos.training.known import fit_known
from tests import over_backbone, scenes, tiny
from tests.processes import finish, start

pytestmark = pytest.mark.usefixtures("openvino")
VIT = {"width": 16, "depth": 2, "heads": 2, "mlp_width": 24, "stride": 16, "grid": 3}
BACKBONES = {
    "vit": ViTConfig(**VIT, epsilon=1e-6),
    "swiglu": ViTConfig(**VIT, epsilon=1e-6, swiglu=True),
    "basic": ResNetConfig(stem_width=8, blocks=(1, 1, 2, 1), widths=(8, 8, 16, 16)),
    "bottleneck": ResNetConfig(
        stem_width=8, blocks=(1,) * 4, widths=(16,) * 4, bottlenecks=(8,) * 4
    ),
}
PHOTOS = [np.asarray(scenes.picture(seed)) for seed in range(7)]
NEW = tiny.images(900, 7)[0]


@functools.cache
def random_model(kind):
    """It has adapters, a closer look and what tells unknown photos, and no weight is zero."""
    closer = kind in ("vit", "basic")
    options = {"closer": closer, "state": not closer, "knows_unknown": True, "adapter_ranks": (2,)}
    config = MultiScaleConfig(backbone=BACKBONES[kind], sizes=(32, 96, 64), **options)
    random, network = np.random.RandomState(0), MultiScaleNetwork(config, 4)

    def weights(path, x):
        matrix = path[-1].key in ("kernel", "down") and x.ndim > 1
        deviation = np.prod(x.shape[:-1]) ** -0.5 if matrix else 0.2
        return np.float32(random.normal("scale" in path[-1].key, deviation, x.shape))

    plain = MultiScaleNetwork(dataclasses.replace(config, knows_unknown=False), 4)
    variables = jax.tree.map_with_path(weights, variable_shapes(plain, 96))
    features = random.normal(size=(40, config.backbone.features))
    known = fit_known(features, np.arange(40) % 4, np.arange(40), -features[:2])[0]._asdict()
    variables["known"] = {config.name(t): known for t in range(3)}
    framing = {"stretch": True, "looks_closer": True} if closer else {"window": 96}
    pixels = PixelFormat(size=100, mean=(120, 110, 100), deviation=(60, 50, 70), **framing)
    return fbjax.Classifier(network, tiny.TAXONOMY, pixels, variables)


@functools.cache
def in_jax(kind):
    model = random_model(kind)
    return model.with_runtime(JaxRuntime(model.network, model.variables, model.pixels))


@pytest.mark.parametrize("kind", BACKBONES)
def test_float32_equals_jax(kind):
    model, wanted = random_model(kind), in_jax(kind)
    assert (model.runtime.name, wanted.runtime.name) == ("OpenVINO, in float32", "JAX")
    np.testing.assert_allclose(model.probabilities(PHOTOS), wanted.probabilities(PHOTOS), atol=1e-4)
    np.testing.assert_array_equal(*(x.classify(PHOTOS).boxes for x in (model, wanted)))
    batch = Batch(np.stack([x[:100, :100] for x in PHOTOS[:4]]))
    found, exact = (x.runtime.step(batch, 0)[1].familiarity for x in (model, wanted))
    assert 0 < exact.mean() < 1 and abs(found - exact).max() < 1e-3


@pytest.mark.parametrize("kind", ["vit", "basic"])
def test_training_features_equal_jax(kind, tmp_path):
    model, found = random_model(kind), []
    images = fbjax.ImageSet.from_arrays(np.stack([x[:100, :100] for x in PHOTOS]), np.zeros(7))
    for in_openvino in (True, False):
        parts = model.variables["params"]["backbone"], model.pixels, tmp_path / str(in_openvino)
        store, look = FeatureStore(BACKBONES[kind], *parts), BackbonePass(32)
        store._in_openvino = in_openvino
        found.append([store.features(images, look), np.stack(list(store.maps(images, look)))])
    for own, wanted in zip(*found, strict=True):
        np.testing.assert_allclose(own, wanted, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("kind", ["swiglu", "bottleneck"])
def test_int8_is_near_float32_in_the_library_and_in_an_export(onnx_extra, kind, tmp_path):
    model, exact = random_model(kind).with_precision("int8"), in_jax(kind).probabilities(PHOTOS)
    fbjax.export_onnx(model, tmp_path)
    onnx.checker.check_model(tmp_path / "iteration2.onnx")
    assert model.for_request().precision == "float32"  # Its last look needs the others.
    for each in (model, model.with_runtime(OnnxRuntime(tmp_path))):
        errors = abs(each.probabilities(PHOTOS) - exact).mean((1, 2))
        assert errors.min() > 1e-5 and errors.max() < 0.3 * exact.std(1).mean()
    np.testing.assert_array_equal(
        model.probabilities(PHOTOS)[:, 2:6], model.probabilities(PHOTOS[2:6])
    )


def test_both_libraries_run_the_same_int8_weights(monkeypatch):
    found = {}
    for choice in (True, False):
        monkeypatch.setattr(graph_runtime, "prefers_onnxruntime_for_int8", lambda x=choice: x)
        model = random_model("swiglu").with_precision("int8")
        found[model.runtime.name] = model.probabilities(PHOTOS)
    assert list(found) == ["ONNX Runtime, in int8", "OpenVINO, in int8"]
    exact = in_jax("swiglu").probabilities(PHOTOS)
    assert all(1e-5 < abs(x - exact).mean() < 0.3 * exact.std(1).mean() for x in found.values())


def test_a_job_of_any_length_compiles_each_look_once():
    model = random_model("vit").with_precision("float32")
    for count in (2, 5, 7):
        model.probabilities(PHOTOS[:count])
    assert len(model.runtime._compiled) == 3


@pytest.fixture(scope="module")
def int8(home):
    return fbjax.load(home / "run").with_precision("int8")


def test_a_promise_in_int8_is_about_the_float32_model(home, int8):
    exact = fbjax.load(home / "run").classify(NEW)
    assert abs(int8.classify(NEW).confidences - exact.confidences).max() > 1e-3
    found = int8.classify(NEW, max_drop=0.05)
    last = found.iterations == 3
    assert last.any() and not last.all() and np.not_equal(found.names, exact.names).mean() <= 0.05
    np.testing.assert_allclose(found.confidences[last], exact.confidences[last], atol=1e-5)


def test_a_calibration_backs_only_its_own_precision(home, tmp_path):
    for made, other in (("int8", "float32"), ("float32", "int8"), ("bfloat16", "float32")):
        model = fbjax.load(home / "run").with_precision(made)
        model.calibrate(NEW[:300])
        model.save(tmp_path / made)
        own, foreign = (
            fbjax.load(tmp_path / made).with_precision(x).classify(NEW[-20:], max_drop=0.1)
            for x in (made, other)
        )
        assert own.iterations.min() < 3 == foreign.iterations.min()
        assert f"--precision={made}" in foreign.promise


def test_the_commands_take_int8_and_convert_once(
    onnx_extra, home, tmp_path, monkeypatch, capsys, caplog
):
    caplog.set_level("INFO", "fbjax")
    monkeypatch.setattr(trace_cache, "_folder", tmp_path / "kept")
    calls, measure = [], ranges.measure_ranges
    monkeypatch.setattr(ranges, "measure_ranges", lambda *x: calls.append(x) or measure(*x))
    photos = str(tiny.write_folders(tmp_path / "new", 240, over_backbone.NAMES, seed=9))
    flags = [f"--model={shutil.copytree(home / 'run/model', tmp_path / 'm')}", "--precision=int8"]
    assert predict.main([*flags, photos]) == evaluate.main([*flags, photos]) == 0
    assert re.search("Ran in (OpenVINO|ONNX Runtime), in int8.", caplog.text)
    calibrate.main([*flags, photos])
    export.main([*flags, "--max_drop=0.1", f"--out={tmp_path / 'out'}"])
    facts = json.loads((tmp_path / "out/model.json").read_text())
    assert facts["precision"] == "int8" and facts["stop_at"] and len(calls) == 1
    model = fbjax.load(tmp_path / "m")
    exported = model.with_runtime(OnnxRuntime(tmp_path / "out")).probabilities(NEW[:40])
    first, _, last = abs(exported - model.probabilities(NEW[:40])).max((1, 2))
    assert last < 1e-4 < first


def test_a_backbone_too_large_for_a_graph_runs_in_jax(home, monkeypatch):
    monkeypatch.setattr("fbjax.photos.graphs.backbones._MOST_BYTES", 1000)
    model = fbjax.load(home / "run")
    assert model.runtime.name == "JAX"
    with pytest.raises(fbjax.SettingsError, match="of under"):
        model.with_precision("int8")


def test_a_model_that_has_run_can_be_copied(int8):
    assert int8.classify(NEW[:5]).names == copy.deepcopy(int8).classify(NEW[:5]).names


def test_int8_needs_a_backbone(tiny_run):
    with pytest.raises(fbjax.SettingsError, match="pretrained backbone"):
        fbjax.load(tiny_run).with_precision("int8")


def test_openvino_never_finds_its_telemetry(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('Found.')")
    program = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
from fbjax.deploy.openvino_graph import import_openvino
print(import_openvino().convert_model.__name__, "openvino_telemetry" in sys.modules)
"""
    assert finish(start("-c", program))[0].split() == ["convert_model", "False"]
