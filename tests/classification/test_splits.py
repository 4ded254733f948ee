"""Which images calibrate a model, and what data is refused."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fbjax
from fbjax import storage
from fbjax.classification.splits import training_parts
from fbjax.classification.trainer import Classification
from fbjax.data.image_set import assign_folds, hold_out
from tests import tiny

RELEASED = Path(__file__).parents[1] / "format_1/classification"


def positions(labels, **options):
    return fbjax.ImageSet(np.array(labels), lambda at: at, **options)


def contents(images):
    return set(map(bytes, images.read(np.arange(len(images)))))


@given(st.integers(2, 9), st.sampled_from([0.05, 0.1, 0.3]))
def test_rare_classes_have_their_own_share_of_the_calibration_images(each, share):
    labels = np.concatenate([np.zeros(1000, int), np.arange(1, 51).repeat(each)])
    train, validation, calibration = training_parts(positions(labels), 0.1, share)
    assert sorted([*train, *validation, *calibration]) == list(range(len(labels)))
    assert abs((labels[calibration] > 0).sum() - share * 50 * each) <= 1
    assert (labels[calibration] == 0).sum() == share * 1000 and len(set(labels[train])) == 51


def test_a_balanced_set_is_split_as_the_shipped_model_had_it():
    images = positions(np.arange(2000) % 4)
    for new, old in zip(
        training_parts(images, 0.05, 0.05), hold_out(images, 0.05, 0.05), strict=True
    ):
        np.testing.assert_array_equal(new, old.read(np.arange(len(old))))


def test_copies_share_a_part_and_a_fold():
    ranks = np.arange(90) // 3
    images = positions(ranks % 2, ranks=ranks)
    assert sum(len(set(ranks[part])) for part in training_parts(images, 0.1, 0.1)) == 30
    assert len(set(zip(ranks, assign_folds(images, 5), strict=True))) == 30


@pytest.mark.parametrize("validation_share", [0.1, 0.3])
def test_no_image_that_the_parent_trained_on_calibrates_its_child(tiny_run, validation_share):
    parent = Classification(tiny.settings(), tiny.data())
    settings = tiny.settings(init_from=tiny_run, validation_share=validation_share)
    child = Classification(settings, tiny.data())
    assert len(child.calibration) == 360 and not contents(child.calibration) & contents(
        parent.train
    )


def test_a_grandparents_images_are_kept_out_too(tiny_run, tmp_path, caplog):
    other = dataclasses.replace(tiny.data(), train=fbjax.ImageSet.from_arrays(*tiny.images(80, 5)))
    fbjax.train_classifier(tiny.settings(init_from=tiny_run, steps=1), other, tmp_path)
    child = Classification(tiny.settings(init_from=tmp_path, calibration_share=0.45), tiny.data())
    trained = contents(Classification(tiny.settings(), tiny.data()).train)
    assert len(child.calibration) == 480 and not contents(child.calibration) & trained
    assert "trained on 720 of these images" in caplog.text


def test_a_parent_without_a_record_gives_no_promise_and_says_why(tmp_path, caplog):
    results = fbjax.train_classifier(
        tiny.settings(init_from=RELEASED, steps=1), tiny.data(), tmp_path
    )
    assert not results["images"]["calibration"] and "cannot be told which" in caplog.text
    child = Classification(tiny.settings(init_from=tmp_path), tiny.data())
    assert not child.calibration
    with pytest.raises(fbjax.DataError, match="trained on all"):
        fbjax.load(tmp_path).calibrate(child.train.read(np.arange(9)))


def test_the_shipped_model_knows_its_training_images(cifar):
    known = fbjax.load("cifar100")._trained_on
    train, _, calibration = map(cifar.train.select, training_parts(cifar.train, 0.05, 0.05))
    assert known.among(train).all() and known.among(calibration).sum() < 5  # CIFAR has copies.


@pytest.mark.parametrize("labels", [[0.2, 1.7], [0, np.nan], ["cat", "dog"], [0, 2**32], [0, None]])
def test_labels_that_are_not_indices_are_refused(labels):
    with pytest.raises(fbjax.DataError, match="whole numbers"):
        fbjax.ImageSet.from_arrays(tiny.images(2, 0)[0], np.array(labels))


def test_splits_of_two_sizes_are_refused():
    small = fbjax.ImageSet.from_arrays(np.zeros((2, 4, 4, 3), np.uint8), np.array([0.0, 1.0]))
    with pytest.raises(fbjax.DataError, match=r"\[8, 8, 3\] and test images of \[4, 4, 3\]"):
        dataclasses.replace(tiny.data(), test=small)


def test_a_repeated_name_is_refused_but_a_saved_model_keeps_its_own(tmp_path):
    with pytest.raises(fbjax.SettingsError, match="Two classes are named a"):
        fbjax.Taxonomy(class_names=("a", "b", "a"))
    bundle = storage.read_bundle(RELEASED / "model")
    bundle.description["taxonomy"]["class_names"] = list("abab")
    storage.write_bundle(tmp_path / "model", bundle)
    assert fbjax.load(tmp_path).class_names == tuple("abab")
