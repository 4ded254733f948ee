import shutil

import chex

import fbjax
from tests import tiny


def test_a_run_trains_and_resumes_in_an_awkward_path(tiny_run, tmp_path, caplog):
    caplog.set_level("INFO", "fbjax")
    folder = tmp_path / "runs [old]" / "a\\b"
    fbjax.train_classifier(tiny.settings(), tiny.data(), folder)
    for name in ("model", "checkpoints/60"):
        shutil.rmtree(folder / name)
    fbjax.train_classifier(tiny.settings(), tiny.data(), folder)
    assert "Resuming from step 45" in caplog.text
    chex.assert_trees_all_equal(fbjax.load(folder).variables, fbjax.load(tiny_run).variables)
