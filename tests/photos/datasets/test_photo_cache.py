import numpy as np
import pytest

import fbjax
from fbjax.data import array_cache, image_files
from tests import backbones, tiny


@pytest.fixture(params=["over a backbone", "from scratch"])
def load(request, tmp_path):
    photos = tiny.write_folders(tmp_path / "photos", 40)
    settings = fbjax.PretrainedSettings(backbone=backbones.write(tmp_path / "backbone"))
    options = {"pretrained": settings} if request.param == "over a backbone" else {}
    yield lambda: fbjax.load_folders(photos, 8, data_dir=tmp_path / "cache", **options).undivided
    array_cache.reader_version.cache_clear()


def test_a_changed_reader_reads_the_photos_again(load, tmp_path, monkeypatch):
    before, usual = load().read(np.arange(40)), image_files.to_rgb
    monkeypatch.setattr(image_files, "to_rgb", lambda *x: usual(*x).point(lambda x: 255 - x))
    np.testing.assert_array_equal(load().read(np.arange(40)), before)
    monkeypatch.setattr(array_cache, "_READER_VERSION", 0)
    array_cache.reader_version.cache_clear()
    np.testing.assert_allclose(load().read(np.arange(40)), 255 - before.astype(int), atol=2)


def test_no_other_user_can_reach_the_copies(load, tmp_path):
    load()
    files = [x for x in (tmp_path / "cache").rglob("*") if x.is_file()]
    assert files
    for file in files:
        above = [x for x in file.parents if x.is_relative_to(tmp_path / "cache")]
        assert any(not folder.stat().st_mode & 0o077 for folder in above), file
