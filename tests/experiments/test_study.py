import importlib
import json
import re

import pytest

import fbjax
from experiments import study
from experiments.suites import Suite
from fbjax.networks.building import build_network
from tests import tiny
from tests.presets import SUITES

SETTINGS = {"pose": fbjax.PoseSettings, "sorting": fbjax.SorterSettings}


def settings_of(suite, run, scale):
    command = importlib.import_module(f"experiments.{suite.command}").build_command()
    command.parse([*suite.flags(run, scale), "--workdir=unused"])
    return command.settings(SETTINGS.get(suite.command, fbjax.ClassifierSettings))


def depths_of(suite, run):
    return build_network(settings_of(suite, run, "paper").architecture, 100).depths


@pytest.mark.parametrize("suite", SUITES.values(), ids=SUITES)
def test_every_run_is_valid_differs_from_the_rest_and_is_in_a_study(suite):
    assert {run for _, *runs in suite.studies.values() for run in runs} == set(suite.runs)
    for scale in suite.scales:
        for _, *runs in suite.studies.values():
            assert len({settings_of(suite, run, scale) for run in runs}) == len(runs)


@pytest.mark.parametrize("suite", [SUITES["cifar"], SUITES["cars"]], ids=["cifar", "cars"])
def test_each_network_has_the_depth_in_its_name(suite):
    for run in suite.runs:
        if named := re.match(r"(fb|resnet|vgg|original)(\d+)", run):
            depth = depths_of(suite, run)["virtual_depth"][-1]
            assert depth + 2 * (named[1] == "original") == int(named[2]), run


def test_the_ensemble_answers_when_the_feedback_network_does():
    _, *runs = SUITES["cifar"].studies["ensemble"]
    times = [depths_of(SUITES["cifar"], run)["graph_depth"] for run in runs]
    assert times == [[12, 15, 18, 21], [12], [15], [18], [21]]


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
