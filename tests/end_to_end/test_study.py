import itertools
import json
import re
import types

import chex
import pytest

import fbjax
from experiments import study
from experiments.suites import Suite
from fbjax.training import interrupts
from tests import tiny


def test_a_study_trains_what_a_run_needs_first_and_records_it(tmp_path, monkeypatch):
    runs = {
        "base": " ".join(tiny.flags(steps=2, iterations=1)),
        "tuned": "@base --init_from={base}",
        "large": "--widths=wrong",
    }
    scales = {"small": {"without": "large"}}
    suite = Suite(
        "toy", "images", scales, runs, {"tuning": ["Tuning", "tuned", "large"]}, {"tuned": 2}
    )
    monkeypatch.setattr(study, "read_suites", lambda: [suite])
    source = tiny.write_folders(tmp_path / "images")
    monkeypatch.setenv("HOME", str(tmp_path))
    study.main(
        ["tuning", f"--source={source}", "--workdir=~", "--record=~/kept", "--", "--steps=3"]
    )
    assert (
        json.loads((tmp_path / "kept/toy_small/base.seed0.json").read_text())["results"]["steps"]
        == 3
    )
    assert str(tmp_path) not in (tmp_path / "kept/toy_small/tuned.seed0.json").read_text()
    assert "tuned, seed 1" in (tmp_path / "tuning_small.html").read_text("utf-8")
    with pytest.raises(fbjax.StorageError, match="steps is 3, not 2"):  # A trial is no result.
        study.main(["tuning", f"--source={source}", "--workdir=~"])


def test_a_time_limit_stops_the_studies_and_the_same_command_resumes(tmp_path, monkeypatch, capsys):
    runs = {"first": " ".join(tiny.flags(steps=4, iterations=1)), "second": "@first --steps=5"}
    suite = Suite("toy", "images", {"small": {}}, runs, {"a": ["A", "first"], "b": ["B", "second"]})
    monkeypatch.setattr(study, "read_suites", lambda: [suite])
    hours = itertools.count()  # An hour passes at each step.
    monkeypatch.setattr(
        interrupts, "time", types.SimpleNamespace(monotonic=lambda: 3600 * next(hours))
    )
    source = f"--source={tiny.write_folders(tmp_path / 'images')}"
    command = ["a", "b", source, f"--workdir={tmp_path}", f"--record={tmp_path}/kept", "--hours=6"]

    study.main(command)
    assert re.search("at step 2.*\nFinished: a.\nStill to finish: b.", capsys.readouterr().out)
    assert [path.name for path in tmp_path.glob("kept/*/*")] == ["first.seed0.json"]
    study.main(command)
    assert (tmp_path / "kept/toy_small/second.seed0.json").exists()
    study.main(["b", source, f"--workdir={tmp_path}/whole"])
    models = (fbjax.load(x / "toy_small/second/seed0") for x in (tmp_path, tmp_path / "whole"))
    chex.assert_trees_all_equal(*(model.variables for model in models))
