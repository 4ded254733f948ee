import errno
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from unittest.mock import Mock

import flax.linen as nn
import jax
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fbjax
from experiments import export
from fbjax.classification import exported_predict, onnx_graph
from fbjax.data.framing import Framing
from fbjax.data.image_files import find_images
from fbjax.data.pixels import PixelFormat
from tests import exported, tiny
from tests.processes import finish, start


@pytest.mark.parametrize("shipped", [False, True])
def test_onnx_runtime_reproduces_every_iteration(tiny_run, tmp_path, shipped):
    source = "cifar100" if shipped else str(tiny_run)
    export.main([f"--model={source}", f"--out={tmp_path}"])
    facts = json.loads((tmp_path / "model.json").read_text())
    assert onnx.load(tmp_path / "iteration1.onnx").opset_import[0].version == facts["opset"] == 23
    scale = facts["image_size"] // 8
    images = tiny.images(3, 0)[0].repeat(scale, 1).repeat(scale, 2)
    found = exported.probabilities(tmp_path, images, 5)
    np.testing.assert_allclose(found, fbjax.load(source).probabilities(images, 5), atol=1e-4)


def test_a_resnet_exports_one_graph_for_each_exit(tmp_path):
    model = fbjax.load(Path(__file__).parents[1] / "format_1/midway/aux_heads/finished")
    fbjax.export_onnx(model, tmp_path)
    images = tiny.images(3, 0)[0]
    found = exported.probabilities(tmp_path, images, 2)
    np.testing.assert_allclose(found, model.probabilities(images), atol=1e-4)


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


class Wrapped(nn.Module):
    body: Callable
    iterations: int = 1

    @nn.compact
    def __call__(self, carry, images, iteration, train):
        return None, nn.Dense(4)(self.body(images).reshape(len(images), -1))


def untrained(body):
    network, images = Wrapped(body), np.zeros((1, 8, 8, 3), np.float32)
    variables = jax.jit(lambda key: network.init(key, None, images, 0, False))(jax.random.key(0))
    pixels = PixelFormat(size=8, mean=(120,) * 3, deviation=(50,) * 3)
    return fbjax.Classifier(network, tiny.TAXONOMY, pixels, variables)


BODIES = {
    "pooling": lambda x: nn.avg_pool(nn.max_pool(x - 3, (3, 2), (2, 2), "SAME"), (2, 2)),
    "padding": lambda x: jax.numpy.pad(x, [(0, 0), (1, 2), (0, 1), (0, 0)], constant_values=2),
    "resizing": lambda x: jax.image.resize(x, (len(x), 5, 11, 3), "bilinear"),
    "a scan": lambda x: nn.RNN(nn.GRUCell(3))(x.mean(1)),
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_ordinary_flax_code_is_exported_for_any_batch(body, tmp_path):
    model, images = untrained(body), tiny.images(3, 0)[0]
    fbjax.export_onnx(model, tmp_path)
    found = exported.probabilities(tmp_path, images, 1)
    np.testing.assert_allclose(found, model.probabilities(images), atol=1e-4)


def test_a_graph_that_cannot_be_made_or_is_wrong_is_never_written(tmp_path, monkeypatch):
    model = untrained(lambda x: jax.pure_callback(np.sin, x, x, vmap_method="expand_dims"))
    with pytest.raises(fbjax.FbjaxError, match="Cannot export this network"):
        fbjax.export_onnx(model, tmp_path)
    monkeypatch.setattr(onnx_graph, "_pad", lambda x, _, padding: jax.numpy.tile(x, (1, 2, 1, 1)))
    model = untrained(lambda x: jax.numpy.pad(x, [(0, 0), (0, 8), (0, 0), (0, 0)]))
    with pytest.raises(fbjax.FbjaxError, match="probabilities differs"):
        fbjax.export_onnx(model, tmp_path)
    assert not os.listdir(tmp_path)


@pytest.fixture(scope="module")
def standalone(tiny_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    export.main(
        [f"--model={tiny_run}", f"--out={folder}", "--min_confidence=0.8", "--min_accuracy=0.96"]
    )
    return folder


def test_the_script_answers_as_classify_does_without_jax(standalone, tiny_run, tmp_path):
    files = sorted(map(str, tiny.write_folders(tmp_path, 200, seed=8).glob("*/*")))
    wanted = fbjax.load(tiny_run).classify(files, min_confidence=0.8, min_accuracy=0.96)
    assert len(set(wanted.iterations)) > 1 < len(set(wanted.levels))
    program = "import runpy, sys; sys.modules.update(jax=None, fbjax=None, onnx=None); "
    program += "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    process = start("-c", program, standalone / "predict.py", "absent.jpg", tmp_path)
    out, errors = finish(process, status=1)
    found, confidences, names = zip(*(x.split("\t") for x in out.splitlines()), strict=True)
    assert list(found) == files and errors.count("\n") == 1 and "absent.jpg" in errors
    assert list(names) == [name or "(no answer)" for name in wanted.names]
    np.testing.assert_allclose(np.float32(confidences), wanted.confidences, atol=1e-3)


@given(
    st.tuples(st.integers(1, 300), st.integers(1, 300)),
    st.sampled_from([{}, {"stretch": True}, {"window": 7, "resample": "bilinear"}]),
    st.sampled_from(["RGB JPEG", "CMYK JPEG", "RGBA PNG", "I;16 PNG", "P GIF", "RGB TIFF"]),
    st.integers(1, 8),
)
def test_the_script_prepares_the_same_pixels(shape, options, kind, orientation):
    framing, (mode, form), exif = Framing(size=10, **options), kind.split(), Image.Exif()
    noise = np.random.RandomState(0).randint(0, 256, (*shape, 4), np.uint8)
    image = Image.fromarray(noise[..., 0] * np.uint16(257) if mode == "I;16" else noise)
    exif[0x0112], facts = orientation, vars(framing) | {"image_size": 10}
    with tempfile.NamedTemporaryFile() as file:
        image.convert(mode).save(file.name, form, exif=exif)
        read = exported_predict.read_image(file.name, framing.decode_at_least)
        assert (exported_predict.to_square(read, facts) == framing.read(file.name)).all()


def test_the_script_finds_the_same_files(standalone, tmp_path, monkeypatch):
    for name in ("a", ".ipynb_checkpoints", "@eaDir", "__MACOSX", "../elsewhere"):
        tiny.write_folders(tmp_path / "photos" / name, 4)
    (tmp_path / "photos/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "photos/a/loop").symlink_to(tmp_path / "photos")
    found = exported_predict.find_images(tmp_path / "photos")
    assert found == list(find_images(tmp_path / "photos")) and len(found) == 8
    (tmp_path / "empty").mkdir()
    assert "no image" in finish(start(standalone / "predict.py", tmp_path / "empty"), status=1)[1]

    monkeypatch.setattr(exported_predict, "FORMATS", ("NEWER", "PNG"))  # As for an older Pillow.
    assert exported_predict.read_image(found[0], 8).mode == "RGB"


def test_the_weights_are_stored_once(standalone, tiny_run):
    kernels = [x for x in jax.tree.leaves(fbjax.load(tiny_run).variables) if x.size > 100]
    stored = [np.frombuffer((standalone / "weights.bin").read_bytes(), np.float32)]
    for path in standalone.glob("*.onnx"):
        inline = onnx.load(path, load_external_data=False).graph.initializer
        stored += [np.frombuffer(x.raw_data, np.float32) for x in inline if x.data_type == 1]
    assert [(np.concatenate(stored) == x.max()).sum() for x in kernels] == [1] * len(kernels)


def test_a_script_of_the_users_own_is_never_overwritten(standalone, tiny_run, tmp_path):
    folder = shutil.copytree(standalone, tmp_path / "copy")
    with (folder / "predict.py").open("a") as script:
        script.write("# Mine.")
    with pytest.raises(fbjax.StorageError, match="of your own"):
        fbjax.export_onnx(fbjax.load(tiny_run), folder)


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


def test_onnx_runtime_never_loads_with_its_telemetry_on(standalone, tiny_run, tmp_path):
    for program in (
        f"import fbjax; fbjax.export_onnx(fbjax.load({str(tiny_run)!r}), {str(tmp_path)!r})",
        f"runpy.run_path({str(standalone / 'predict.py')!r})['Model']()",
    ):
        assert finish(start("-c", SHOW_TELEMETRY + program))[0] == "1\n"
