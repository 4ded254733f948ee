"""Resuming a run that a release wrote, and comparing its end with the release's own."""

import re
import shutil
from pathlib import Path

import numpy as np

from fbjax.storage.bundles import read_bundle, read_json
from fbjax.training.checkpoints import read_newest


def stopped(run):
    """A copy, as it was before it finished."""
    ends = shutil.ignore_patterns("model", "samples", "results.json", "history.json")
    return shutil.copytree(run, Path("run"), ignore=ends)


def weights(run):
    """The trained arrays of a run's model, by name."""
    _, arrays, parts = read_bundle(run / "model")
    named = {k: x for k, x in arrays.items() if k.startswith(("params.", "adapters."))}
    return named | {f"{module}.{k}": x for module in parts for k, x in parts[module].arrays.items()}


def assert_ends_alike(run, finished, checkpoints):
    """The weights must go nearly all the way from the checkpoint's to the release's own end."""
    ours, theirs, (_, start) = weights(run), weights(finished), read_newest(checkpoints)
    before = {
        k: x
        for k in theirs
        for name, x in start.arrays.items()
        if re.fullmatch(rf"(\d\.\w+\.params\.)?{k}", name)
    }

    def distance(arrays):
        return np.sqrt(sum(np.square(arrays[k] - theirs[k]).sum() for k in before))

    assert distance(before) > 1e-4
    assert distance(ours) < 0.05 * distance(before), "It ended short of the release's own end."
    new, old = (read_json(each / "results.json") for each in (run, finished))
    assert new.keys() >= old.keys() - {"passes_computed"}
    for key in ("parameters", "virtual_depth", "graph_depth", "steps"):
        assert new.get(key) == old.get(key)
    assert new.get("images", {}).get("train") == old.get("images", {}).get("train")
    assert "sizes" in new or new.get("macs") == old.get("macs")  # To tell that takes more.
