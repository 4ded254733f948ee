import json
from pathlib import Path

import pytest

import fbjax
from fbjax import storage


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
