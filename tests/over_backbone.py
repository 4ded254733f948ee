"""Training over a tiny backbone. `home` is the fixture of that name."""

import json

import fbjax
from fbjax.photos.training.trainer import PretrainedClassification
from fbjax.training.workflow import run_task

NAMES = ("warm/red", "warm/green", "cold/blue", "cold/dark")


def flags(home, **changes):
    paths = {"source": home / "photos", "backbone": home / "backbone", "data_dir": home / "cache"}
    return [f"--{name}={value}" for name, value in (paths | changes).items()]


def settings_and_data(home, source=None, **changes):
    settings = fbjax.PretrainedSettings(**{"backbone": str(home / "backbone")} | changes)
    source = source or home / "photos"
    return settings, fbjax.load_folders(source, pretrained=settings, data_dir=home / "cache")


def train(home, run, source=None, **changes):
    settings, data = settings_and_data(home, source, **changes)
    return run_task(PretrainedClassification(settings, data, home / "cache"), run)


def results_of(run):
    return json.loads((run / "results.json").read_text())
