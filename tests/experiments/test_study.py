import importlib
import itertools
import json
import re
import types

import chex
import pytest

import fbjax
from experiments import study
from experiments.suites import Suite
from fbjax.networks.building import build_network
from fbjax.training import interrupts
from tests import tiny
from tests.presets import SUITES

SETTINGS = {"pose": fbjax.PoseSettings, "sorting": fbjax.SorterSettings}
SETTINGS["addition"] = fbjax.AdderSettings


def settings_of(suite, run, scale):
    command = importlib.import_module(f"experiments.{suite.command}").build_command()
    command.parse([*suite.flags(run, scale), "--workdir=unused"])
    return command.settings(SETTINGS.get(suite.command, fbjax.ClassifierSettings))


def depths_of(suite, run, scale="paper"):
    return build_network(settings_of(suite, run, scale).architecture, 100).depths


@pytest.mark.parametrize("suite", SUITES.values(), ids=SUITES)
def test_every_run_is_valid_differs_from_the_rest_and_is_in_a_study(suite):
    groups = [(x, suite.runs_of(study, x)) for x in suite.scales for study in suite.studies]
    assert {run for _, runs in groups for run in runs} == set(suite.runs)
    for scale, runs in groups:
        assert len({settings_of(suite, run, scale) for run in runs}) == len(runs)


@pytest.mark.parametrize("suite", [SUITES["cifar"], SUITES["cars"]], ids=["cifar", "cars"])
def test_each_network_has_the_depth_in_its_name(suite):
    for run in suite.runs:
        if named := re.match(r"(fb|resnet|vgg|original)(\d+)", run):
            depth = depths_of(suite, run)["virtual_depth"][-1]
            assert depth + 2 * (named[1] == "original") == int(named[2]), run


@pytest.mark.parametrize(
    ("scale", "ready"), [("paper", [12, 15, 18, 21]), ("medium", [4, 6, 8, 10])]
)
def test_the_ensemble_answers_when_the_feedback_network_does(scale, ready):
    runs = SUITES["cifar"].runs_of("ensemble", scale)
    times = [depths_of(SUITES["cifar"], run, scale)["graph_depth"] for run in runs]
    assert times == [ready, *([time] for time in ready)]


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


def test_all_starts_with_table_4_and_adds_the_studies_whose_data_is_given(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(study, "_run_study", lambda suite, name, *_: started.append(name))
    study.main(["all", "--scale=paper", f"--pose_source={tmp_path}"])
    assert started[:3] == ["feedback", "early", "curriculum"]
    assert started == [*SUITES["cifar"].studies, "pose"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("all --cars_source=nowhere", "nowhere does not exist"),
        ("all --scale=huge", "no scale 'huge'"),
        ("feedback cells --scale=medium", "cells has no scale 'medium'"),
        ("all --hours=0", "above 0"),
    ],
)
def test_a_mistake_is_refused_before_any_training(arguments, message, monkeypatch):
    monkeypatch.setattr(study, "_run_study", lambda *_: pytest.fail("It trained."))
    with pytest.raises(fbjax.SettingsError, match=message):
        study.main(arguments.split())
