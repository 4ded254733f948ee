"""The shipped classifier on the real test set."""

from pathlib import Path

import numpy as np
import pytest

import fbjax
from tools.manual.records import measurement

MODEL = fbjax.load("cifar100")


@pytest.fixture(scope="module")
def images(cifar):
    return cifar.test.read(np.arange(10_000))


def test_it_is_small():
    folder = Path(fbjax.__file__).parent / "shipped/cifar100"
    assert 1e6 < sum(path.stat().st_size for path in folder.rglob("*")) < 10e6
    assert MODEL.macs[0] < 25e6 and MODEL.macs[-1] < 87e6


def test_it_scores_what_its_card_says(cifar, images):
    top1 = (MODEL.probabilities(images).argmax(-1) == cifar.test.labels).mean(-1)
    np.testing.assert_allclose(top1, measurement("cifar_efficient")["top1"], atol=5e-4)
    assert top1[0] > 0.62 and top1[-1] > 0.7112


def test_its_promises_hold(cifar, images):
    labels, taxonomy = cifar.test.labels[:4000], MODEL.taxonomy
    classes = np.array(taxonomy.class_names)[labels]
    groups = np.array(taxonomy.group_names)[taxonomy.coarse_of[labels]]
    full, early = (MODEL.classify(images, max_drop=x) for x in (None, 0.02))
    assert np.not_equal(full.names, early.names).mean() <= 0.02
    assert full.macs.mean() > 1.5 * early.macs.mean()  # With the sample.

    careful = MODEL.classify(images[:4000], min_accuracy=0.9)
    names = np.array(careful.names)
    right = ((names == classes) | (names == groups))[names.astype(bool)]
    assert len(right) > 2000 and right.mean() > 0.9 - 2 * 0.3 / len(right) ** 0.5
