import errno
import json
import os
import sys
from unittest.mock import Mock

import numpy as np
import onnxruntime
import pytest

import fbjax
from experiments import export
from tests import tiny


@pytest.mark.parametrize("shipped", [False, True])
def test_onnx_runtime_reproduces_every_iteration(tiny_run, tmp_path, shipped):
    source = "cifar100" if shipped else str(tiny_run)
    export.main([f"--model={source}", f"--out={tmp_path}"])
    facts = json.loads((tmp_path / "model.json").read_text())
    scale = facts["image_size"] // 8
    images = tiny.images(3, 0)[0].repeat(scale, 1).repeat(scale, 2)
    graphs = [onnxruntime.InferenceSession(tmp_path / name) for name in facts["graphs"]]

    probabilities, *state = graphs[0].run(None, {"images": images})
    found = [probabilities]
    for iteration in range(2, 6):
        inputs = {f"state_{i}": array for i, array in enumerate(state)}
        graph = graphs[min(iteration, len(graphs)) - 1]
        probabilities, *state = graph.run(None, inputs | {"iteration": np.int32([iteration])})
        found.append(probabilities)
    np.testing.assert_allclose(found, fbjax.load(source).probabilities(images, 5), atol=1e-4)


@pytest.mark.parametrize("module", ["jax2onnx", "flax.nnx"])
def test_a_missing_or_broken_dependency_is_named(tiny_run, tmp_path, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(fbjax.FbjaxError, match=f"onnx extra.*{module}"):
        fbjax.export_onnx(fbjax.load(tiny_run), tmp_path)


def test_a_failed_export_leaves_the_earlier_one(tiny_run, tmp_path, monkeypatch):
    model = fbjax.load(tiny_run)
    (tmp_path / "iteration9.onnx").write_text("Mine.")
    fbjax.export_onnx(model, tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left")))
    with pytest.raises(fbjax.StorageError, match="No space left"):
        fbjax.export_onnx(model, tmp_path)
    assert {name: (tmp_path / name).read_bytes() for name in before} == before
    assert before["iteration9.onnx"] == b"Mine."
