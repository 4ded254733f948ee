"""The versions of a photo count as one, in every split and score."""

import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import fbjax
from fbjax.classification.datasets import folders, photo_cache
from fbjax.classification.datasets.splits import training_parts
from fbjax.data.image_set import assign_folds
from tests import backbones, scenes, tiny


@pytest.fixture(params=["from scratch", "over a backbone"])
def load(request, tmp_path_factory):
    settings = fbjax.PretrainedSettings(
        backbone=backbones.write(tmp_path_factory.mktemp("backbone"))
    )
    pretrained = settings if request.param == "over a backbone" else None
    return lambda source: fbjax.load_folders(source, 8, pretrained=pretrained)


def photos_in(images):
    return [Path(file).name.partition("_")[0] for file in images.files]


def test_versions_share_a_split_and_a_fold_and_are_scored_once(load, tmp_path):
    data = load(scenes.write_versions(tmp_path, 42))
    test, train = photos_in(data.test), np.array(photos_in(data.train))
    assert len(test) == len(set(test)) == 6 and len(train) == 4 * 36 and not {*test} & {*train}
    assert sum(len(set(train[part])) for part in training_parts(data.train, 0.1, 0.2)) == 36
    assert len(set(zip(train, assign_folds(data.train, 5), strict=True))) == 36


def test_versions_of_training_photos_are_counted_and_left_out_of_given_splits(load, tmp_path):
    scenes.write_versions(tmp_path / "train", 18, kinds=())
    for split, start in (("test", 12), ("val", 21)):
        scenes.write_versions(tmp_path / split, 12, ["resized"], start)
    data = load(tmp_path)
    assert sorted(map(int, photos_in(data.test))) == list(range(18, 24))
    assert sorted(map(int, photos_in(data.validation))) == list(range(24, 33))
    assert data.skipped == (
        "12 test images are near-copies of training images.",
        "6 test images are near-copies of other test images.",
        "6 validation images are near-copies of training or test images.",
        "9 validation images are near-copies of other validation images.",
    )


def test_one_photo_in_two_classes_is_named_and_stays_in_one_split(load, tmp_path, caplog):
    scenes.write_versions(tmp_path, 30, kinds=())
    for file in sorted((tmp_path / "a").iterdir())[:8]:
        shutil.copy(file, tmp_path / "b" / file.name.replace("first", "also"))
    data = load(tmp_path)
    assert f"{tmp_path}/a/0_first.jpg and {tmp_path}/b/0_also.jpg" in caplog.text
    assert not {*photos_in(data.train)} & {*photos_in(data.test)}
    folds = assign_folds(data.undivided, 5)
    assert len(set(zip(photos_in(data.undivided), folds, strict=True))) == 30


def test_a_class_of_one_photo_is_named_and_keeps_all_its_versions(load, tmp_path, caplog):
    scenes.write_versions(tmp_path, 18, kinds=())
    for kind, version in scenes.VERSIONS.items():
        scenes.save(version(scenes.picture(99)), tmp_path / f"rare/99_{kind}.png")
    data = load(tmp_path)
    assert photos_in(data.train).count("99") == 6 and "99" not in photos_in(data.test)
    assert "to learn or to score: rare (1). Give" in caplog.text


def test_files_whose_checksums_collide_are_still_different_photos(load, tmp_path, monkeypatch):
    for module in (folders, photo_cache):
        monkeypatch.setattr(module, "zlib", Mock(crc32=lambda content: len(content) % 5))
    images = load(scenes.write_versions(tmp_path, 30, kinds=())).undivided
    assert len(images.distinct()) == 30 and len(set(images.ranks)) <= 15


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("versions")
    data = fbjax.load_folders(scenes.write_versions(home / "photos", 30, kinds=()), 8)
    tiny.fit(home / "run", tiny.settings(steps=1, iterations=2, calibration_share=0), data)
    return home / "run"


def test_a_saved_model_knows_the_versions_of_its_training_photos(run, tmp_path, caplog):
    fbjax.load(run).save(tmp_path / "saved")
    model, source = fbjax.load(tmp_path / "saved"), scenes.write_versions(tmp_path / "new", 36)
    found, seen = model.evaluate(source), len(model.trained_on.pixels)
    assert (found.images, found.trained_on, found.copies) == (36 - seen, 4 * seen, 3 * (36 - seen))
    assert f"Left out {4 * seen} images that the model trained on" in caplog.text
    model.calibrate(source)
    assert model.calibration.outcomes.images == 36 - seen


def test_one_photo_passed_many_times_earns_no_promise(run):
    model, photo = fbjax.load(run), scenes.picture(500, (320, 240))
    for images in (
        [photo] * 353,
        [photo.crop((i % 7, i // 7 % 7, 320 - i // 49, 240)) for i in range(240)],
    ):
        model.calibrate(images)
        assert model.calibration.outcomes.images == 1
        assert model.classify(photo, max_drop=0.01).promise.startswith("Every image gets the full")


def test_a_stopped_run_of_a_release_is_not_resumed_on_other_splits(tmp_path):
    versions = fbjax.load_folders(scenes.write_versions(tmp_path / "near", 12), 8)
    plain = scenes.write_versions(tmp_path / "exact", 18, kinds=())
    assert fbjax.load_folders(plain, 8).copies_as_format(1)
    shutil.copy(plain / "a/0_first.jpg", plain / "a/again.jpg")
    exact = fbjax.load_folders(plain, 8)
    assert [exact.copies_as_format(x) for x in (1, 2, 3)] == [False, True, True]
    assert [versions.copies_as_format(x) for x in (1, 2, 3)] == [False, False, True]
