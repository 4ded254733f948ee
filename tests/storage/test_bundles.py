import contextlib
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fbjax
from fbjax.storage import bundles
from fbjax.storage.bundles import Bundle, DamagedError, read_bundle, write_model

AWKWARD = [*"[]\\*?{}%#|'\" \né😀\udcff", "[old]", "gs:", ".__lock", "a"]


def bundle(value):
    return Bundle({"value": value}, {})


def test_a_manifest_of_another_program_is_not_taken_for_a_model(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "mine"}')
    with pytest.raises(fbjax.StorageError, match="other files"):
        write_model(tmp_path, bundle(1))


def test_an_interrupted_save_keeps_the_old_model(tmp_path, monkeypatch):
    def rename(path, target, usual=Path.rename):
        if path.name == "new":
            raise KeyboardInterrupt
        return usual(path, target)

    write_model(tmp_path / "model", bundle(1))
    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(KeyboardInterrupt):
        write_model(tmp_path / "model", bundle(2))
    assert read_bundle(tmp_path / "model").description == {"value": 1}


def test_saving_through_a_link_replaces_its_target(tmp_path):
    write_model(tmp_path / "model", bundle(1))
    (tmp_path / "latest").symlink_to("model")
    write_model(tmp_path / "latest", bundle(2))
    assert read_bundle(tmp_path / "model").description == {"value": 2}


def test_a_manifest_survives_the_sorting_of_its_keys(tmp_path):
    write_model(tmp_path, bundle({"b": 1, "a": 2}))
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()), sort_keys=True))
    assert read_bundle(tmp_path).description == {"value": {"a": 2, "b": 1}}


@given(
    st.lists(st.lists(st.sampled_from(AWKWARD), min_size=1, max_size=3).map("".join), max_size=2)
)
def test_a_model_is_saved_replaced_and_read_under_any_path(names):
    with tempfile.TemporaryDirectory() as root:
        folder = Path(root, "top", *names)
        for size in (2, 3):
            write_model(folder, Bundle({}, {"weights": np.arange(size)}))
            assert read_bundle(folder).arrays["weights"].tolist() == list(range(size))
        assert [path.name for path in Path(root).iterdir()] == ["top"]


def test_a_save_that_cannot_be_read_back_keeps_the_old_model(tmp_path, monkeypatch):
    write_model(tmp_path / "model", bundle(1))
    monkeypatch.setattr(bundles, "write_arrays", lambda folder, arrays: folder.mkdir())
    with pytest.raises(fbjax.StorageError, match="damaged"):
        write_model(tmp_path / "model", Bundle({}, {"weights": np.ones(2)}))
    assert read_bundle(tmp_path / "model").description == {"value": 1}


def test_a_fault_of_the_temporary_folder_is_not_taken_for_damage(tmp_path, monkeypatch):
    write_model(tmp_path / "[a]", Bundle({}, {"weights": np.ones(2)}))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(fbjax.StorageError, match="TMPDIR") as caught:
        read_bundle(tmp_path / "[a]")
    assert not isinstance(caught.value, DamagedError)


@given(st.sampled_from(AWKWARD), st.integers(0, 5), st.sampled_from([OSError, KeyboardInterrupt]))
def test_a_save_that_fails_at_any_point_leaves_a_whole_model(name, calls, fault):
    countdown = iter(range(calls, -99, -1))

    def failing(function):
        def call(*arguments):
            if not next(countdown):
                raise fault
            return function(*arguments)

        return call

    with tempfile.TemporaryDirectory() as root:
        folder = Path(root, name)
        write_model(folder, Bundle({}, {"weights": np.arange(1)}))
        with (
            pytest.MonkeyPatch.context() as patch,
            contextlib.suppress(fbjax.StorageError, KeyboardInterrupt),
        ):
            for function in ("write_arrays", "read_arrays", "write_synced"):
                patch.setattr(bundles, function, failing(getattr(bundles, function)))
            for function in ("rename", "replace"):
                patch.setattr(Path, function, failing(getattr(Path, function)))
            write_model(folder, Bundle({}, {"weights": np.arange(2)}))
        assert len(read_bundle(folder).arrays["weights"]) == 1 + (calls == 5)


def test_a_save_leaves_a_users_folder_of_any_name_alone(tmp_path):
    (tmp_path / "model.partial").mkdir()
    write_model(tmp_path / "model", bundle(1))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "model.partial"]


@pytest.mark.parametrize("place", ["modules", "modules/a", "arrays"])
def test_a_users_file_deep_in_a_model_is_not_replaced(tmp_path, place):
    write_model(tmp_path, bundle(1)._replace(parts={"a": bundle(2)}))
    write_model(tmp_path, bundle(1)._replace(parts={"a": bundle(3)}))
    (tmp_path / place).mkdir(exist_ok=True)
    (tmp_path / place / "notes.txt").touch()
    with pytest.raises(fbjax.StorageError, match="other files"):
        write_model(tmp_path, bundle(4))


def test_a_model_that_format_2_had_set_aside_opens(tmp_path):
    fbjax.load("sorter").save(tmp_path / "m.replaced.partial")
    assert fbjax.load(tmp_path / "m").sort([2, 1]) == [1, 2]
