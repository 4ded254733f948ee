"""Training and scoring where different photos resemble each other."""

import dataclasses
import shutil

import numpy as np
import pytest

import fbjax
from experiments import images
from fbjax.photos.training import choosing, fitting, trainer
from fbjax.photos.training.features import FeatureStore
from fbjax.photos.training.pointing import by_attention
from tests import lookalikes, over_backbone, tiny


def share_right(model, folder):
    """For each class, by `classify` with no option."""
    return [np.mean(np.equal(model.classify(x).names, x.name)) for x in sorted(folder.iterdir())]


def test_every_new_part_is_scored_as_classify_names_it(home, tmp_path):
    own, new = lookalikes.write(tmp_path, 16, lookalikes.part, good=False, faulty=True)
    over_backbone.train(home, tmp_path / "run", own)
    found = (model := fbjax.load(tmp_path / "run")).evaluate(new)
    assert (found.images, found.trained_on) == (32, 0) and found.lookalikes > 16
    assert found.top1 == np.mean(share_right(model, new)) < 1


@pytest.mark.parametrize("options", [{}, None])
def test_forms_on_one_letterhead_train(home, tmp_path, options, caplog):
    own, new = lookalikes.write(tmp_path, 12, lookalikes.form, bill="BILL", order="PURCHASE ORDER")
    if options is None:
        results = tiny.fit(tmp_path / "run", tiny.settings(steps=1), fbjax.load_folders(own, 8))
    else:
        results = over_backbone.train(home, tmp_path / "run", own, **options)
    assert results["one_series_classes"] == ["bill", "order"] and "two classes" not in caplog.text
    assert fbjax.load(tmp_path / "run").evaluate(new).images == 24


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    return lookalikes.write(tmp_path_factory.mktemp("room"), 20, lookalikes.room, empty=0, person=1)


def test_a_still_scene_is_a_class_and_the_output_says_what_its_score_rests_on(
    home, room, tmp_path, capsys
):
    images.main(over_backbone.flags(home, source=room[0], workdir=tmp_path))
    results, out = over_backbone.results_of(tmp_path), capsys.readouterr().out
    assert results["images"]["test"] == 40 and results["balanced_top1"] > 0.9
    for text in (out, (tmp_path / "report.html").read_text("utf-8")):
        assert "The score for empty rests on other photos of the one series" in text
    assert min(share_right(fbjax.load(tmp_path), room[1])) > 0.9


def test_a_closer_look_that_loses_a_class_is_not_the_one_saved(home, room, tmp_path, monkeypatch):
    """The boxes that the finished model picks are unlike those that its last head learned from."""

    def steered(store, config, *_, **options):
        config = dataclasses.replace(config, closer=True)
        pointer = by_attention(config.backbone.channels)
        return choosing.Looks(config, choosing.Steering("learned", config.look(1), pointer, {}))

    def where(self, store, images, folds=None):
        return np.full((len(images), 4), np.nan if folds is None else 0)

    def closer_features(self, images, where, size):
        labels = np.where(np.isnan(where[:, 0]), 1, images.labels)
        return np.eye(32, dtype=np.float16)[labels]

    monkeypatch.setattr(trainer, "choose_looks", steered)
    monkeypatch.setattr(choosing.Steering, "where", where)
    monkeypatch.setattr(FeatureStore, "closer_features", closer_features)
    monkeypatch.setattr(
        fitting, "fit_mixing", lambda x, *_: fitting.Mixing(*np.eye(2, dtype="f")[:, [0] * len(x)])
    )
    assert not over_backbone.train(home, tmp_path, room[0])["closer"]
    assert min(share_right(fbjax.load(tmp_path), room[0])) > 0.9


def test_a_rare_class_that_plain_heads_would_lose_is_kept(home, tmp_path):
    source = tiny.write_folders(tmp_path / "photos", 400, ["red", "green", "blue", "dark"])
    for file in sorted((source / "blue").iterdir())[4:]:
        file.unlink()
    results = over_backbone.train(home, tmp_path / "run", source, head_penalty=1000)
    assert min(share_right(fbjax.load(tmp_path / "run"), source)) > 0.5
    assert results["balanced_top1"] > 0.75


def test_a_class_that_no_design_can_learn_is_named(home, tmp_path, caplog):
    source = tiny.write_folders(tmp_path / "photos", 24)
    for twin in ("twin", "triplet"):
        shutil.copytree(source / "red", source / twin)
    over_backbone.train(home, tmp_path / "run", source)
    assert "no design names even the training photos of" in caplog.text


def test_designs_are_compared_with_each_class_weighed_equally():
    trial, labels = object.__new__(choosing._Trial), np.array([0] * 98 + [1] * 2)
    trial._labels, trial._whole = labels, lambda look: None
    trial._log_probabilities = lambda _: np.log(np.tile([0.98, 0.02], (100, 1)))
    assert trial.loss(None) == pytest.approx(-np.log([0.98, 0.02]).mean())


def test_a_class_of_one_photo_trains_and_is_said_to_be_unscored(home, tmp_path, capsys):
    source = tiny.write_folders(tmp_path / "photos", 7)
    images.main(over_backbone.flags(home, source=source, workdir=tmp_path / "run"))
    assert over_backbone.results_of(tmp_path / "run")["images"]["test"] == 6
    assert "trains, but cannot be scored: dark." in capsys.readouterr().out


def test_other_data_is_described_by_the_counts_that_were_printed(home, tmp_path, caplog):
    caplog.set_level("INFO", "fbjax")
    over_backbone.train(home, tmp_path / "run", tiny.write_folders(tmp_path / "photos", 36))
    assert "Images: 36 training" in caplog.text
    with pytest.raises(fbjax.StorageError, match=r"training images was 36, and is 44\. "):
        over_backbone.train(home, tmp_path / "run", tiny.write_folders(tmp_path / "photos", 44))
