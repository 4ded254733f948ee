import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import chex
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fbjax
from fbjax import storage
from tests import tiny

AWKWARD = [*"[]\\*?{}%#|'\" \né😀\udcff", "[old]", "gs:", ".__lock", "a"]


def bundle(value):
    return storage.Bundle({"value": value}, {})


def test_a_manifest_of_another_program_is_not_taken_for_a_model(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "mine"}')
    with pytest.raises(fbjax.StorageError, match="other files"):
        storage.write_model(tmp_path, bundle(1))


def test_an_interrupted_save_keeps_the_old_model(tmp_path, monkeypatch):
    def rename(path, target, usual=Path.rename):
        if path.name == "model.partial":
            raise KeyboardInterrupt
        return usual(path, target)

    storage.write_model(tmp_path / "model", bundle(1))
    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(KeyboardInterrupt):
        storage.write_model(tmp_path / "model", bundle(2))
    assert storage.read_bundle(tmp_path / "model").description == {"value": 1}


def test_saving_through_a_link_replaces_its_target(tmp_path):
    storage.write_model(tmp_path / "model", bundle(1))
    (tmp_path / "latest").symlink_to("model")
    storage.write_model(tmp_path / "latest", bundle(2))
    assert storage.read_bundle(tmp_path / "model").description == {"value": 2}


def test_a_manifest_survives_the_sorting_of_its_keys(tmp_path):
    storage.write_model(tmp_path, bundle({"b": 1, "a": 2}))
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()), sort_keys=True))
    assert storage.read_bundle(tmp_path).description == {"value": {"a": 2, "b": 1}}


@given(
    st.lists(st.lists(st.sampled_from(AWKWARD), min_size=1, max_size=3).map("".join), max_size=2)
)
def test_a_model_is_saved_replaced_and_read_under_any_path(names):
    with tempfile.TemporaryDirectory() as root:
        folder = Path(root, "top", *names)
        for size in (2, 3):
            storage.write_model(folder, storage.Bundle({}, {"weights": np.arange(size)}))
            assert storage.read_bundle(folder).arrays["weights"].tolist() == list(range(size))
        assert [path.name for path in Path(root).iterdir()] == ["top"]


def test_a_run_trains_and_resumes_in_an_awkward_path(tiny_run, tmp_path, caplog):
    caplog.set_level("INFO", "fbjax")
    folder = tmp_path / "runs [old]" / "a\\b"
    fbjax.train_classifier(tiny.settings(), tiny.data(), folder)
    for name in ("model", "checkpoints/60"):
        shutil.rmtree(folder / name)
    fbjax.train_classifier(tiny.settings(), tiny.data(), folder)
    assert "Resuming from step 45" in caplog.text
    chex.assert_trees_all_equal(fbjax.load(folder).variables, fbjax.load(tiny_run).variables)


def test_a_save_that_cannot_be_read_back_keeps_the_old_model(tmp_path, monkeypatch):
    storage.write_model(tmp_path / "model", bundle(1))
    monkeypatch.setattr(storage, "write_arrays", lambda folder, arrays: folder.mkdir())
    with pytest.raises(fbjax.StorageError, match="unreadable"):
        storage.write_model(tmp_path / "model", storage.Bundle({}, {"weights": np.ones(2)}))
    assert storage.read_bundle(tmp_path / "model").description == {"value": 1}


def test_a_fault_of_the_temporary_folder_is_not_taken_for_damage(tmp_path, monkeypatch):
    storage.write_model(tmp_path / "[a]", storage.Bundle({}, {"weights": np.ones(2)}))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(fbjax.StorageError, match="TMPDIR") as caught:
        storage.read_bundle(tmp_path / "[a]")
    assert not isinstance(caught.value, storage.DamagedError)


@given(st.sampled_from(AWKWARD), st.integers(0, 6), st.sampled_from([OSError, KeyboardInterrupt]))
def test_a_save_that_fails_at_any_point_leaves_a_whole_model(name, calls, fault):
    countdown = iter(range(calls, -99, -1))

    def failing(function):
        def call(*arguments):
            if not next(countdown):
                raise fault
            return function(*arguments)

        return call

    with tempfile.TemporaryDirectory() as root:
        folder, saved = Path(root, name), 1
        storage.write_model(folder, storage.Bundle({}, {"weights": np.arange(1)}))
        with (
            pytest.MonkeyPatch.context() as patch,
            contextlib.suppress(fbjax.StorageError, KeyboardInterrupt),
        ):
            for function in ("write_arrays", "read_arrays", "write_partial"):
                patch.setattr(storage, function, failing(getattr(storage, function)))
            for function in ("rename", "replace"):
                patch.setattr(Path, function, failing(getattr(Path, function)))
            storage.write_model(folder, storage.Bundle({}, {"weights": np.arange(2)}))
            saved = 2
        assert len(storage.read_bundle(folder).arrays["weights"]) == saved == 1 + (calls == 6)
