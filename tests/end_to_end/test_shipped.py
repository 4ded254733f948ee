"""The shipped CIFAR-100 classifiers on the real test set."""

from pathlib import Path

import numpy as np
import pytest

import fbjax
from fbjax.classification.datasets.splits import training_parts
from fbjax.cli.presets import preset_settings
from tools.manual.records import measurement

PRESETS = {"cifar100": "cifar_efficient", "cifar100_paper": "cifar_fb16_stable"}
MODELS = {name: fbjax.load(name) for name in PRESETS}


@pytest.fixture(scope="module")
def images(cifar):
    return cifar.test.read(np.arange(10_000))


@pytest.mark.parametrize("name", PRESETS)
def test_it_is_small_and_its_calibration_only_estimates(name):
    folder = Path(fbjax.__file__).parent / "shipped" / name
    assert 1e6 < sum(path.stat().st_size for path in folder.rglob("*")) < 10e6
    assert not MODELS[name].calibration.backs_promises


def test_one_is_cheap_and_the_other_is_the_papers_network():
    assert MODELS["cifar100"].macs[0] < 25e6 and MODELS["cifar100"].macs[-1] < 87e6
    for preset in ("cifar_fb16", "cifar_fb16_long", "cifar_fb16_stable"):
        wanted = preset_settings(fbjax.ClassifierSettings, f"--preset={preset}").architecture
        assert MODELS["cifar100_paper"].architecture == wanted


@pytest.mark.parametrize(("name", "least"), [("cifar100", 0.7112), ("cifar100_paper", 0.6783)])
def test_it_scores_what_its_card_says(cifar, images, name, least):
    top1 = (MODELS[name].probabilities(images).argmax(-1) == cifar.test.labels).mean(-1)
    np.testing.assert_allclose(top1, measurement(PRESETS[name])["top1"], atol=5e-4)
    assert top1[0] > 0.61 and top1[-1] > least


def test_past_its_iterations_the_papers_network_falls_only_as_its_card_says(cifar):
    model = MODELS["cifar100_paper"]
    held_out = cifar.train.select(np.concatenate(training_parts(cifar.train, 0.01, 0.02)[1:]))
    answers = model.probabilities(held_out.read(np.arange(1500)), 16).argmax(-1)
    top1 = (answers == held_out.labels).mean(-1)
    np.testing.assert_allclose(top1, measurement("cifar_fb16_stable")["further_top1"], atol=3e-3)
    assert top1.min() > 0.57 and model.stable_iterations == 4


def test_its_promises_hold(cifar, images):
    model = MODELS["cifar100"]
    labels, taxonomy = cifar.test.labels[:4000], model.taxonomy
    classes = np.array(taxonomy.class_names)[labels]
    groups = np.array(taxonomy.group_names)[taxonomy.coarse_of[labels]]
    full, early = (model.classify(images, max_drop=x) for x in (None, 0.02))
    assert np.not_equal(full.names, early.names).mean() <= 0.02
    assert full.macs.mean() > 1.5 * early.macs.mean()  # With the sample.

    careful = model.classify(images[:4000], min_accuracy=0.9)
    names = np.array(careful.names)
    right = ((names == classes) | (names == groups))[names.astype(bool)]
    assert len(right) > 2000 and right.mean() > 0.9 - 2 * 0.3 / len(right) ** 0.5
