"""`export`, `save` and `calibrate`, killed at each of their file operations, and in races."""

import itertools
import json
import os
import shutil

import numpy as np
import pytest

import fbjax
from fbjax.classification.trainer import classification_task
from fbjax.cli import calibrate
from fbjax.deploy import writer
from fbjax.deploy.folder import write_export
from fbjax.training.workflow import run_task
from tests import exported, killing, tiny
from tests.processes import FIXTURES, ROOT

PHOTO = ROOT / "docs/rocket.jpg"
OWN = ["notes.txt", "m.partial/a", "m.replaced.partial/a", ".m.lock", "iteration9.onnx"]


def states(folder, names):
    found = [(folder / name).stat() for name in names]
    return [(x.st_ino, x.st_size, x.st_mtime_ns, x.st_ctime_ns) for x in found]


def after_each_kill(start, work, own, function, *arguments):
    """Yields with `work` as each kill leaves a copy of `start`, and last as no kill does."""
    for count in itertools.count():
        shutil.rmtree(work, ignore_errors=True)
        shutil.copytree(start, work)
        for name in own:
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).write_text("Mine.")
        before = states(work, own)
        result = killing.start(function, *arguments, root=work, kill_at=count)()
        yield
        assert states(work, own) == before
        if result != "killed":
            assert count > 10
            return


@pytest.fixture(scope="module")
def exports(tiny_run, home, tmp_path_factory):
    """Two unlike models' exports, each with what was given to `write_export` and its answer."""
    found = []
    for run in (tiny_run, home / "run"):
        folder, calls = tmp_path_factory.mktemp("export"), []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(writer, "write_export", lambda _, *x, calls=calls: calls.append(x))
            fbjax.export_onnx(fbjax.load(run), folder)
        assert not os.listdir(folder)
        write_export(folder, *calls[0])
        found.append((folder, calls[0], killing.start(killing.exported_answer, folder, PHOTO)()))
    assert found[0][2] != found[1][2]
    return found


def as_another_language_reads(folder):
    facts = json.loads((folder / "model.json").read_bytes())
    images = np.full((1, facts["image_size"], facts["image_size"], 3), 99, np.uint8)
    return facts["class_names"], exported.probabilities(folder, images, 2).tolist()


def test_a_killed_export_leaves_the_old_one_or_the_new(exports, tmp_path):
    (old, _, old_answer), (new, contents, new_answer) = exports
    whole, answers = list(map(as_another_language_reads, (old, new))), []
    own, work = [*OWN, "fbjax_lite/mine.py"], tmp_path / "export"
    for _ in after_each_kill(old, work, own, write_export, work, *contents):
        answers.append(killing.start(killing.exported_answer, work, PHOTO)())
        assert as_another_language_reads(work) in whole
        write_export(work, *contents)
        assert as_another_language_reads(work) == whole[1] and not [*work.glob(".fbjax*")]
    assert [x for x, _ in itertools.groupby(answers)] == [old_answer, new_answer]
    assert (work / "iteration1.onnx").read_bytes() == (new / "iteration1.onnx").read_bytes()


def test_exports_at_once_leave_one_of_them_whole(exports, tmp_path):
    for _ in range(5):
        racing = [killing.start(write_export, tmp_path, *x) for _, x, _ in exports * 2]
        assert [wait() for wait in racing] == [None] * 4
        answer = killing.start(killing.exported_answer, tmp_path, PHOTO)()
        assert answer in [x for *_, x in exports]


def test_a_killed_save_leaves_the_old_model_or_the_new(tiny_run, tmp_path):
    old, new, work = fbjax.load(FIXTURES / "format_1/pose"), fbjax.load(tiny_run), tmp_path / "work"
    old.save(tmp_path / "start/m")
    found = []
    for _ in after_each_kill(tmp_path / "start", work, OWN, killing.save, tiny_run, work / "m"):
        found.append(fbjax.load(work / "m").weights_checksum)
        new.save(work / "m")
    assert [x for x, _ in itertools.groupby(found)] == [old.weights_checksum, new.weights_checksum]


def test_saves_at_once_take_turns(tiny_run, home, tmp_path):
    sources = (tiny_run, home / "run")
    for wait in [killing.start(killing.save, x, tmp_path / "m", 15) for x in sources * 2]:
        assert wait() is None
    checksums = [fbjax.load(x).weights_checksum for x in (tmp_path / "m", *sources)]
    assert checksums[0] in checksums[1:] and os.listdir(tmp_path) == ["m"]


def test_a_killed_calibration_is_whole_and_outlives_a_repeated_run(tiny_run, tmp_path):
    first, second = (tiny.write_folders(tmp_path / str(n), n, seed=5) for n in (48, 52))
    start, work = shutil.copytree(tiny_run, tmp_path / "start"), tmp_path / "run"
    calibrate.main([f"--model={start}", str(first)])
    task = classification_task(tiny.settings(), tiny.data())
    found, own = [], ["notes.txt", "model.partial/a", ".mine.partial/a"]
    for _ in after_each_kill(start, work, own, calibrate.main, [f"--model={work}", str(second)]):
        found.append(fbjax.load(work).calibration.outcomes.images)
        run_task(task, work)
        assert fbjax.load(work).calibration.outcomes.images == found[-1]
        assert (work / "model/manifest.json").exists()
    assert [x for x, _ in itertools.groupby(found)] == [48, 52]
