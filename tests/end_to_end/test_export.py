import json

import numpy as np
import onnx
import pytest

import fbjax
from fbjax.cli import export
from tests import exported, tiny
from tests.processes import FIXTURES, finish, start


@pytest.mark.parametrize("shipped", [False, True])
def test_onnx_runtime_reproduces_every_iteration(tiny_run, tmp_path, shipped):
    source = "cifar100" if shipped else str(tiny_run)
    export.main([f"--model={source}", f"--out={tmp_path}"])
    facts = json.loads((tmp_path / "model.json").read_text())
    assert onnx.load(tmp_path / "iteration1.onnx").opset_import[0].version == facts["opset"] == 21
    scale = facts["image_size"] // 8
    images = tiny.images(3, 0)[0].repeat(scale, 1).repeat(scale, 2)
    found = exported.probabilities(tmp_path, images, 5)
    np.testing.assert_allclose(found, fbjax.load(source).probabilities(images, 5), atol=1e-4)


def test_a_resnet_exports_one_graph_for_each_exit(tmp_path):
    model = fbjax.load(FIXTURES / "format_1/midway/aux_heads/finished")
    fbjax.export_onnx(model, tmp_path)
    images = tiny.images(3, 0)[0]
    found = exported.probabilities(tmp_path, images, 2)
    np.testing.assert_allclose(found, model.probabilities(images), atol=1e-4)


# It ends the process just before ONNX Runtime would load, so a failure sends nothing either.
SHOW_TELEMETRY = """
import os, runpy, sys
del os.environ["ORT_DISABLE_TELEMETRY"]
def watch(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
sys.addaudithook(watch)
"""


def test_onnx_runtime_never_loads_with_its_telemetry_on(tiny_export, tiny_run, tmp_path):
    for program in (
        f"import fbjax; fbjax.export_onnx(fbjax.load({str(tiny_run)!r}), {str(tmp_path)!r})",
        f"runpy.run_path({str(tiny_export / 'predict.py')!r})['Model']()",
    ):
        assert finish(start("-c", SHOW_TELEMETRY + program))[0] == "1\n"
