"""Resuming a run that a release wrote, and comparing its end with the release's own."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from fbjax.storage.bundles import read_bundle, read_json
from fbjax.training.checkpoints import read_newest


def stopped(run):
    """A copy, as it was before it finished."""
    ends = shutil.ignore_patterns("model", "samples", "results.json", "history.json")
    return shutil.copytree(run, Path("run"), ignore=ends)


def weights(run):
    """The trained arrays of a run's model, by name."""
    _, arrays, parts = read_bundle(run / "model")
    named = {k: x for k, x in arrays.items() if k.startswith("params.")}
    return named | {f"{module}.{k}": x for module in parts for k, x in parts[module].arrays.items()}


def _is_saved_as(in_checkpoint, in_model):
    """An agent's checkpoint has its learners' names before their parameters."""
    return re.fullmatch(rf"(\d\.\w+\.params\.)?{re.escape(in_model)}", in_checkpoint)


def assert_ends_alike(run, finished, checkpoints):
    """The weights must go nearly all the way from the checkpoint's to the release's own end."""
    ours, theirs, (_, start) = weights(run), weights(finished), read_newest(checkpoints)
    before = {k: x for k in theirs for name, x in start.arrays.items() if _is_saved_as(name, k)}
    assert before, "No trained array was found in the checkpoint."

    def distance(arrays):
        return np.sqrt(sum(np.square(arrays[k] - theirs[k]).sum() for k in before))

    assert distance(before) > 1e-4
    # An agent's operators go on with other random examples than those that the release drew.
    within = 0.4 if read_bundle(run / "model").parts else 0.05
    assert distance(ours) < within * distance(before), "It ended short of the release's own end."
    new, old = (read_json(each / "results.json") for each in (run, finished))
    assert new.keys() >= old.keys() - {"passes_computed"}
    for key in ("parameters", "virtual_depth", "graph_depth", "steps"):
        assert new.get(key) == old.get(key)
    assert new.get("images", {}).get("train") == old.get("images", {}).get("train")
    assert new.get("macs") == old.get("macs")
    for key in ("top1", "pckh", "accuracy_by_length"):
        assert new.get(key) == pytest.approx(old.get(key), abs=0.1)
