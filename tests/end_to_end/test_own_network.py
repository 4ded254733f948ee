import dataclasses
import os
import shutil
import signal

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest

import fbjax
from fbjax.classification.trainer import classification_task
from fbjax.cli import predict
from fbjax.storage.bundles import read_json
from fbjax.training.supervised import Supervised
from tests import exported, tiny
from tests.own_networks import Attentive, Pyramid, train

IMAGES = tiny.images(203, 203)[0]


NETWORKS = {"attentive": Attentive(4), "pyramid": Pyramid(nn.Dense(4))}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    for name, network in NETWORKS.items():
        train(folder / name, network)
    return folder


@pytest.mark.parametrize("name", NETWORKS)
def test_it_learns_and_answers_as_the_module_itself_does(runs, name):
    network, results = NETWORKS[name], read_json(runs / name / "results.json")
    model = fbjax.load(runs / name, network=network)
    variables, carry, expected = jax.device_put(model.variables), None, []
    for iteration in range(network.iterations):
        images = model.pixels.normalize(IMAGES)
        carry, logits = network.apply(variables, carry, images, iteration, False)
        expected.append(jax.nn.softmax(logits))
    np.testing.assert_allclose([s.probabilities for s in model.stream(IMAGES)], expected, atol=1e-5)
    right = np.argmax(expected, -1) == tiny.data().test.labels
    assert right.mean(-1).tolist() == results["top1"] and results["top1"][-1] > 0.8
    page = (runs / name / "report.html").read_text("utf-8")
    assert "network.iterations" in page and "stem_widths" not in page
    with pytest.raises(fbjax.SettingsError, match="ends after"):
        model.probabilities(IMAGES, network.iterations + 1)


def test_statistics_are_trained_and_other_collections_are_kept(runs):
    variables = fbjax.load(runs / "pyramid", network=NETWORKS["pyramid"]).variables
    assert variables["batch_stats"]["norms_1"]["mean"].all()
    assert variables["frozen"]["gain"].tolist() == [1.5] * 6


def test_its_multiply_adds_are_true(runs):
    patches, step = 4 * 8 * 48, 4 * (4 * 8 * 8) + 2 * (4 * 4 * 8) + 8 * 4
    expected = [patches + step * t for t in (1, 2, 3)]
    assert read_json(runs / "attentive/results.json")["macs"] == expected
    assert ">0.0028<" in (runs / "attentive/report.html").read_text("utf-8")  # In millions.


@pytest.mark.parametrize("name", NETWORKS)
def test_it_exits_early_and_keeps_a_new_calibration(runs, name, tmp_path):
    model = fbjax.load(runs / name, network=NETWORKS[name])
    model.calibrate(*tiny.images(600, 1))
    model.save(tmp_path)
    answers = fbjax.load(tmp_path, network=NETWORKS[name]).classify(IMAGES, max_drop=0.015)
    assert answers.iterations.min() == 1
    assert answers.iterations.tolist() == model.classify(IMAGES, max_drop=0.015).iterations.tolist()
    at_exit = model.probabilities(IMAGES)[answers.iterations - 1, np.arange(len(IMAGES))]
    np.testing.assert_allclose(answers.confidences, at_exit.max(-1), atol=1e-5)


@pytest.mark.parametrize("name", NETWORKS)
def test_onnx_runtime_reproduces_it(runs, name, tmp_path):
    model = fbjax.load(runs / name, network=NETWORKS[name])
    fbjax.export_onnx(model, tmp_path)
    found = exported.probabilities(tmp_path, IMAGES[:5], NETWORKS[name].iterations)
    np.testing.assert_allclose(found, model.probabilities(IMAGES[:5]), atol=1e-4)


def test_a_stopped_run_resumes_with_the_same_dropout(runs, tmp_path, monkeypatch):
    def batches(self, start, usual=Supervised.batches):
        for step, batch in enumerate(usual(self, start), start):
            if step == 22:
                os.kill(os.getpid(), signal.SIGTERM)
            yield batch

    monkeypatch.setattr(Supervised, "batches", batches)
    with pytest.raises(fbjax.StoppedError):
        train(tmp_path, Attentive(4), one_iteration_share=0.5)  # That setting has no effect.
    with pytest.raises(fbjax.StorageError, match=r"network.dropout is 0.1, not 0.2"):
        train(tmp_path, Attentive(4, dropout=0.2))
    with pytest.raises(fbjax.StorageError, match="network is custom, not feedback"):
        train(tmp_path, None)
    for _ in range(2):  # The second finds it finished.
        train(tmp_path, Attentive(4))
    models = (fbjax.load(run, network=Attentive(4)) for run in (tmp_path, runs / "attentive"))
    chex.assert_trees_all_equal(*(model.variables for model in models))


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (None, r"network of your own.*network=\.\.\."),
        (Attentive(5), r"logits of shape \[1, 5\]"),
        (Attentive(4, iterations=2), "iterations is 3 there, and 2 here"),
        (Attentive(4, width=6), r"params.attention.key.bias is \[2, 4\] there, and \[2, 3\] here"),
        (Pyramid(nn.Dense(4), 3), "absent here"),
        (Attentive, "must be an instance"),
    ],
)
def test_loading_without_the_right_network_is_refused(runs, network, cause):
    with pytest.raises(fbjax.SettingsError, match=cause):
        fbjax.load(runs / "attentive", network=network)


def test_other_code_with_the_same_variables_draws_a_warning(runs, caplog):
    class Changed(Attentive):
        def __call__(self, carry, images, iteration, train):
            return super().__call__(carry, -images, iteration, train)

    fbjax.load(runs / "attentive", network=Attentive(4, dropout=0))
    assert not caplog.text
    fbjax.load(runs / "attentive", network=Changed(4))
    assert "answers differently" in caplog.text


def test_the_files_name_no_code_and_the_commands_say_what_to_do(runs):
    for path in (runs / "attentive").rglob("*.json"):
        assert "Attentive" not in path.read_text("utf-8")
    with pytest.raises(fbjax.SettingsError, match="in Python"):
        predict.main([f"--model={runs / 'attentive'}", "photo.jpg"])


def test_it_is_fine_tuned_on_other_classes(runs):
    images, labels = tiny.images(100, 0)
    split = fbjax.ImageSet.from_arrays(images, labels % 2)
    data = fbjax.ImageData("two", split, split, fbjax.Taxonomy(class_names=("a", "b")))
    settings = tiny.settings(init_from=runs / "attentive")
    new = classification_task(settings, data, Attentive(2)).initial_variables(jax.random.key(0))
    old = dict(fbjax.load(runs / "attentive", network=Attentive(4)).variables["params"])
    assert new["params"].pop("head")["bias"].tolist() == [0, 0] and old.pop("head")
    chex.assert_trees_all_equal(new["params"], old)
    renamed = dataclasses.replace(tiny.data(), taxonomy=fbjax.Taxonomy(class_names=tuple("abcd")))
    new = classification_task(settings, renamed, Attentive(4)).initial_variables(jax.random.key(0))
    assert not new["params"]["head"]["bias"].any() and new["params"]["norm"]["bias"].any()
    with pytest.raises(fbjax.SettingsError, match="pass its `network`"):
        classification_task(settings, data)
    with pytest.raises(fbjax.SettingsError, match=r"is \[2, 4\] in"):
        classification_task(settings, data, Attentive(2, width=6)).initial_variables(
            jax.random.key(0)
        )


def test_a_feedback_network_may_be_passed_as_the_network(tiny_run, tmp_path):
    folder, settings = shutil.copytree(tiny_run, tmp_path / "run"), tiny.settings()
    network = fbjax.FeedbackNetwork(settings.architecture, 4)
    settings = dataclasses.replace(settings, architecture=fbjax.Architecture())
    assert fbjax.train_classifier(settings, tiny.data(), folder, network=network)["steps"] == 60
    assert fbjax.load(folder, network=network).architecture == network.architecture


def test_it_shares_a_report_with_a_built_in_network(runs, tiny_run, tmp_path):
    fbjax.write_report(tmp_path / "page.html", [runs / "pyramid", tiny_run])
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "by the logits" in page and "by the features" in page
