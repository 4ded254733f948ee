"""Which images calibrate a model, and what data is refused."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fbjax
from fbjax.classification.datasets.splits import training_parts
from fbjax.data.holding_out import assign_folds
from fbjax.storage.bundles import read_bundle, write_bundle
from tests import tiny
from tests.processes import FIXTURES

RELEASED = FIXTURES / "format_1/classification"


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
    _, *held_out = training_parts(images, 0.05, 0.05)
    order = np.random.RandomState(0).permutation(2000)
    for part, start in zip(held_out, (0, 25), strict=True):
        assert set(part) == {x for c in range(4) for x in order[order % 4 == c][start : start + 25]}


def test_copies_share_a_part_and_a_fold():
    ranks = np.arange(90) // 3
    images = positions(ranks % 2, split_keys=ranks)
    assert sum(len(set(ranks[part])) for part in training_parts(images, 0.1, 0.1)) == 30
    assert len(set(zip(ranks, assign_folds(images, 5), strict=True))) == 30


@pytest.mark.parametrize("validation_share", [0.1, 0.3])
def test_no_image_that_the_parent_trained_on_calibrates_its_child(tiny_run, validation_share):
    parent = tiny.splits(tiny.settings(), tiny.data())
    settings = tiny.settings(init_from=tiny_run, validation_share=validation_share)
    child = tiny.splits(settings, tiny.data())
    assert len(child.calibration) == 360 and not contents(child.calibration) & contents(
        parent.train
    )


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
    bundle = read_bundle(RELEASED / "model")
    bundle.description["taxonomy"]["class_names"] = list("abab")
    write_bundle(tmp_path / "model", bundle)
    assert fbjax.load(tmp_path).class_names == tuple("abab")
