"""The `fbjax` command."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import filelock
import numpy as np
import pytest
from PIL import Image

import fbjax
from fbjax.cli import calibrate, evaluate, predict
from fbjax.cli import main as cli
from fbjax.storage import bundles
from fbjax.storage.files import being_replaced
from tests import tiny
from tests.processes import shell

NAMES = tiny.TAXONOMY.class_names


@pytest.mark.parametrize("name", ["", *cli.COMMANDS])
def test_help_is_short_has_an_example_and_needs_no_jax(name, tmp_path):
    done = shell(f"fbjax {name} --help", tmp_path, PYTHONPROFILEIMPORTTIME="1")
    assert len(done.stdout.splitlines()) < 25 and re.search(r"Examples?:\s+fbjax ", done.stdout)
    assert "fbjax.cli" in done.stderr and not re.search(r"\| +(jax|numpy)\n", done.stderr)


def test_any_name_can_be_given_and_stays_text_in_a_spreadsheet(
    tiny_run, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    model = fbjax.load(tiny_run)
    model.taxonomy = fbjax.Taxonomy(class_names=("=1+1", "+a", "-b", "@c"))
    model.save("model")
    files = ["-1.jpg", "-a.jpg", "=SUM(1,2).jpg", "@b.jpg", " =c.jpg", 'd\r=e,"f".jpg', "--json"]
    for file, image in zip(files, tiny.images(7, 0)[0], strict=True):
        Image.fromarray(image).save(file, "PNG")
    arguments = ["--model=model", "--csv", "--top", "9", *files[:-1], "--", files[-1]]
    assert predict.main(arguments) == 0
    header, *rows = csv.reader(io.StringIO(capsys.readouterr().out, newline=""))
    assert header[:3] == ["file", "name", "confidence"] and header[-1] == "top4_confidence"
    assert [row[0].removeprefix("'") for row in rows] == files
    assert not [cell for row in rows for cell in row if cell.lstrip()[0] in "=+-@"]
    for row, p in zip(rows, model.probabilities(files)[-1], strict=True):
        assert row[5::2] == ["'" + model.class_names[label] for label in np.argsort(-p)]
        np.testing.assert_allclose(np.float32(row[6::2]), np.sort(p)[::-1], atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.jpg"], "no file or folder absent.jpg"),
        (["--model=cifar100", "--top=0", "x.jpg"], "top must be"),
        (["--model=cifar100", "--max_drop", "-1", "x.jpg"], "under 1, not -1"),
        (["--csv", "--json", "x.jpg"], "not both"),
        (["--model=sorter", "--csv", "1"], "classifiers only"),
    ],
)
def test_predict_refuses_before_it_prints(arguments, cause, capsys):
    with pytest.raises(fbjax.SettingsError, match=cause):
        predict.main(arguments)
    assert not capsys.readouterr().out


def test_evaluate_lists_every_wrong_file_and_what_it_left_out(tiny_run, tmp_path, capsys):
    tiny.write_folders(tmp_path, 80, (*NAMES[:2], NAMES[3], NAMES[2]))
    assert evaluate.main([f"--model={tiny_run}", "--json", str(tmp_path)]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["top1"] == pytest.approx(1 - len(found["mistakes"]) / 80) and found["top1"] < 0.7
    tiny.write_folders(tmp_path, 4, ["zebra"] * 4)
    assert evaluate.main([f"--model={tiny_run}", "--min_accuracy=0.9", str(tmp_path)]) == 1
    out, errors = capsys.readouterr()
    assert all(mistake["file"] in out for mistake in found["mistakes"])
    assert "min_accuracy: broken" in out and "4 images of zebra" in errors


def test_predict_samples_its_readable_files_and_ends_with_its_promise(tiny_run, tmp_path, capsys):
    files = sorted(map(str, tiny.write_folders(tmp_path / "whole", 200, seed=2).glob("*/*")))
    arguments = [f"--model={tiny_run}", "--max_drop=0.05", "--json"]
    assert predict.main([*arguments, *files]) == 0
    out, errors = capsys.readouterr()
    rows, wanted = json.loads(out), fbjax.load(tiny_run).classify(files, max_drop=0.05)
    assert [(x["file"], x["name"]) for x in rows] == list(zip(files, wanted.names, strict=True))
    saved = 1 - wanted.macs.mean() / fbjax.load(tiny_run).macs[-1]
    promise, work = errors.splitlines()[-2:]
    assert promise == f"Promise: {wanted.promise}" and f" {saved:.0%} less work" in work

    for file in files[::2]:
        Path(file).write_bytes(b"")
    assert predict.main([*arguments, *files]) == 1
    out, errors = capsys.readouterr()
    assert [row["file"] for row in json.loads(out)] == files[1::2]
    assert errors.count("Skipped") == 100 and "a random 45 of these" in errors


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


def promise_of(run):
    return fbjax.load(run).classify([], max_drop=0.05).promise


def test_calibrate_uses_labels_where_there_are_some_and_can_be_undone(
    run, tmp_path, capsys, caplog
):
    before = promise_of(run)
    labelled = tiny.write_folders(tmp_path / "labelled", 120, NAMES, seed=5)
    calibrate.main([f"--model={run}", str(labelled), str(labelled)])
    out = capsys.readouterr().out
    assert "120 labelled" in out and re.search(r"max_drop=0.01 +yes +no +needs 230 images", out)
    assert fbjax.load(run).classify([], min_accuracy=0.6).promise
    calibrate.main([f"--model={run}", "--undo"])
    assert promise_of(run) == before != ""

    plain = tiny.write_folders(tmp_path / "plain", 60, ("2024", "2025", *NAMES[:2]), seed=5)
    calibrate.main([f"--model={run}", str(plain), f"--out={tmp_path / 'copy'}"])
    assert re.search(r"min_accuracy=0.9 +yes +no +needs labels", capsys.readouterr().out)
    assert "60 unlabelled images are about to replace a calibration on 360 labelled" in caplog.text
    assert "the 60 calibration" in promise_of(tmp_path / "copy") and promise_of(run) == before


def test_a_calibration_that_fails_leaves_the_model_as_it_was(run, tmp_path, monkeypatch):
    before, model = promise_of(run), f"--model={run}"
    few, enough = (str(tiny.write_folders(tmp_path / str(n), n, seed=5)) for n in (8, 48))
    with pytest.raises(fbjax.CalibrationError, match="needs 45 images"):
        calibrate.main([model, few])
    with pytest.raises(fbjax.SettingsError, match="Give --out"):
        calibrate.main(["--model=cifar100", enough])
    with pytest.raises(fbjax.SettingsError, match="another model"):
        calibrate.main(["--model=cifar100", enough, f"--out={run / 'model'}"])
    with filelock.FileLock(run / ".lock"), pytest.raises(fbjax.StorageError, match="Another"):
        calibrate.main([model, enough])
    with monkeypatch.context() as patch, pytest.raises(fbjax.StorageError):
        patch.setattr(bundles, "write_arrays", lambda folder, arrays: folder.mkdir())
        calibrate.main([model, enough])
    (run / "model").rename(being_replaced(run / "model"))  # As if killed between renames.
    assert promise_of(run) == before
    calibrate.main([model, enough])
    assert "the 48 calibration" in promise_of(run / "model") and not [*run.glob("*partial")]
