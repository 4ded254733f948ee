import logging
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import fbjax
from tests import tiny

NAMES = tiny.TAXONOMY.class_names


@pytest.fixture(scope="module")
def model(either_runtime):
    return either_runtime


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.write_folders(tmp_path_factory.mktemp("labelled"), 301, NAMES, seed=3)


@pytest.mark.parametrize("options", [{}, {"min_confidence": 0.6}, {"max_drop": 0.05}])
def test_it_agrees_with_scikit_learn(model, folder, options):
    found, files = model.evaluate(folder, **options), sorted(folder.glob("*/*"))
    truth, answers = [x.parent.name for x in files], model.classify(files, **options)
    assert found.top1 == metrics.accuracy_score(truth, answers.names) < 1
    precision, recall, _, counts = metrics.precision_recall_fscore_support(
        truth, answers.names, labels=[x["name"] for x in found.classes]
    )
    scores = [[x["precision"], x["top1"], x["images"]] for x in found.classes]
    np.testing.assert_allclose(scores, np.c_[precision, recall, counts])
    assert sorted(recall) == list(recall)

    matrix = metrics.confusion_matrix(truth, answers.names, labels=NAMES) * (1 - np.eye(4))
    wanted = {(NAMES[i], NAMES[j]): matrix[i, j] for i, j in np.argwhere(matrix)}
    assert {(x["truth"], x["name"]): x["count"] for x in found.confusions} == wanted
    assert found.confusions[0]["count"] == matrix.max()
    rows = zip(map(str, files), truth, answers.names, strict=True)
    wrong = {(x["file"], x["truth"], x["name"]) for x in found.mistakes}
    assert wrong == {row for row in rows if row[1] != row[2]}
    assert found.work_saved == pytest.approx(1 - answers.macs.mean() / model.macs[-1])


def test_each_iteration_agrees_with_scikit_learn():
    model, images = fbjax.load("cifar100"), tiny.images(4, 0)[0]
    probabilities = model.probabilities(images)
    labels = np.argsort(-probabilities[-1])[range(4), [0, 1, 4, 5]]
    found = model.evaluate(images, labels)
    for k, scores in ((1, found.top1_by_iteration), (5, found.top5_by_iteration)):
        top_k = [
            metrics.top_k_accuracy_score(labels, p, k=k, labels=range(100)) for p in probabilities
        ]
        assert scores == top_k
    assert sorted(x["index"] for x in found.mistakes) == [1, 2, 3]


def test_a_promise_is_checked_against_the_answers_given(model):
    images, labels = tiny.images(400, 9)
    for truth, held in ((labels, True), ((labels + 2) % 4, False)):
        found = model.evaluate(images, truth, min_accuracy=0.9)
        answers = model.classify(images, min_accuracy=0.9).names
        rights = [(NAMES[label], ["bright", "dim"][label // 2]) for label in truth]
        right = np.mean([x in both for x, both in zip(answers, rights, strict=True) if x])
        assert found.promise_held is held and found.checks[0]["measured"] == right
    early, full = (model.classify(images, max_drop=x) for x in (0.05, None))
    found = model.evaluate(images, labels, max_drop=0.05)
    rest = 400 - int(early.promise.partition("a random ")[2].split()[0])
    assert found.checks[0]["measured"] == np.not_equal(early.names, full.names).sum() / rest
    assert model.evaluate(images, labels).promise_held is None


def test_a_labels_file_may_give_names_or_indices_of_one_class_or_more(model, folder, tmp_path):
    files, wanted = sorted(folder.glob("*/*")), model.evaluate(folder).mistakes
    for label in (str.upper, NAMES.index):
        rows = [f"{x.name},{label(x.parent.name)}" for x in files]
        (tmp_path / "labels.csv").write_text("\n".join(["file,label", *rows]), "utf-8")
        assert model.evaluate(folder, tmp_path / "labels.csv").mistakes == wanted
    (tmp_path / "labels.csv").write_text("3.png,dark\n7.png,dark")
    assert model.evaluate(folder, str(tmp_path / "labels.csv")).images == 2


def test_the_test_split_is_scored_and_training_images_are_noticed(model, tmp_path, caplog):
    tiny.write_folders(tmp_path / "train", 1200, NAMES, seed=1200)
    tiny.write_folders(tmp_path / "test", 12, NAMES, seed=4)
    (tmp_path / "test/dark/broken.png").write_bytes(b"")
    found = model.evaluate(tmp_path)
    assert (found.images, found.trained_on) == (12, 0) and "broken.png" in found.skipped[0]
    with caplog.at_level(logging.WARNING):
        found = model.evaluate(tmp_path / "train")
    assert (found.images, found.trained_on) == (480, 720) and "Left out 720" in caplog.text


def test_a_test_split_is_scored_without_a_training_split_too(model, tmp_path):
    tiny.write_folders(tmp_path / "Test", 12, NAMES, seed=4)
    tiny.write_folders(tmp_path / "val", 20, NAMES, seed=5)
    assert model.evaluate(tmp_path).images == 12


def test_calibration_images_are_noticed(tiny_run, folder, tmp_path, caplog):
    model = fbjax.load(tiny_run)
    model.evaluate(folder, max_drop=0.05)
    assert "calibrated the model" not in caplog.text
    model.calibrate(sorted(folder.glob("*/*"))[::2])
    model.save(tmp_path / "saved")
    fbjax.load(tmp_path / "saved").evaluate(folder, max_drop=0.05)
    assert "151 of these images calibrated the model" in caplog.text


def test_what_cannot_be_scored_is_refused(model, folder, tmp_path):
    cases = {
        "knows none": [tiny.write_folders(tmp_path, 4, "abcd")],
        "no labelled images": [folder / "dark"],
        "need a list of labels": [tiny.images(2, 0)[0]],
        "there are 1 for 2": [tiny.images(2, 0)[0], [0]],
        "Cannot list": [Path("absent")],
    }
    for cause, arguments in cases.items():
        with pytest.raises(fbjax.DataError, match=cause):
            model.evaluate(*arguments)
