"""Which images calibrate a model, and what data is refused."""

import dataclasses

import numpy as np
import pytest

import fbjax
from fbjax.classification.datasets.splits import training_parts
from tests import tiny
from tests.processes import FIXTURES

RELEASED = FIXTURES / "format_1/classification"


def contents(images):
    return set(map(bytes, images.read(np.arange(len(images)))))


def test_a_grandparents_images_are_kept_out_too(tiny_run, tmp_path, caplog):
    other = dataclasses.replace(tiny.data(), train=fbjax.ImageSet.from_arrays(*tiny.images(80, 5)))
    tiny.fit(tmp_path, tiny.settings(init_from=tiny_run, steps=1), other)
    child = tiny.splits(tiny.settings(init_from=tmp_path, calibration_share=0.45), tiny.data())
    trained = contents(tiny.splits(tiny.settings(), tiny.data()).train)
    assert len(child.calibration) == 480 and not contents(child.calibration) & trained
    assert "trained on 720 of these images" in caplog.text


def test_a_parent_without_a_record_gives_no_promise_and_says_why(tmp_path, caplog):
    results = tiny.fit(tmp_path, tiny.settings(init_from=RELEASED, steps=1))
    assert not results["images"]["calibration"] and "cannot be told which" in caplog.text
    child = tiny.splits(tiny.settings(init_from=tmp_path), tiny.data())
    assert not child.calibration
    with pytest.raises(fbjax.DataError, match="trained on all"):
        fbjax.load(tmp_path).calibrate(child.train.read(np.arange(9)))


@pytest.mark.parametrize(
    ("name", "shares"), [("cifar100", (0.05, 0.05)), ("cifar100_paper", (0.01, 0.02))]
)
def test_a_shipped_model_knows_its_training_images(cifar, name, shares):
    known = fbjax.load(name).trained_on
    train, _, calibration = map(cifar.train.select, training_parts(cifar.train, *shares))
    assert known.among(train).all() and known.among(calibration).sum() < 5  # CIFAR has copies.
