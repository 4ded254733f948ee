import errno
import io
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
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import fbjax
from fbjax.data.array_cache import content_key
from fbjax.data.folder_tree import find_media
from fbjax.data.framing import Framing
from fbjax.data.pixels import PixelFormat
from fbjax.deploy import onnx_graph
from fbjax.networks.custom import from_module
from tests import exported, profiles, tiny
from tests.image_forms import SAVERS
from tests.processes import ROOT, finish, start

pytestmark = pytest.mark.usefixtures("onnx_extra")


@pytest.mark.parametrize("module", ["jax2onnx", "flax.nnx"])
def test_a_missing_or_broken_dependency_is_named(tiny_run, tmp_path, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(fbjax.FbjaxError, match=f"{module}.*onnx extra"):
        fbjax.export_onnx(fbjax.load(tiny_run), tmp_path)


def test_a_failed_export_leaves_the_earlier_one(tmp_path, monkeypatch):
    model = untrained(lambda x: x)
    (tmp_path / "iteration9.onnx").write_text("Mine.")
    fbjax.export_onnx(model, tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}
    monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left")))
    with pytest.raises(fbjax.StorageError, match="No space left"):
        fbjax.export_onnx(model, tmp_path)
    assert {x.name: x.read_bytes() for x in tmp_path.iterdir() if x.is_file()} == before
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
    return fbjax.Classifier(from_module(network, 4), tiny.TAXONOMY, pixels, variables)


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


def test_the_script_answers_as_classify_does_without_jax(tiny_export, tiny_run, tmp_path):
    files = sorted(map(str, tiny.write_folders(tmp_path, 200, seed=8).glob("*/*")))
    wanted = fbjax.load(tiny_run).classify(files, min_confidence=0.8, min_accuracy=0.96)
    assert len(set(wanted.iterations)) > 1 < len(set(wanted.levels))
    absent = "jax flax fbjax onnx scipy chex tqdm pillow_heif"
    program = "import runpy, sys; sys.modules.update(dict.fromkeys(sys.argv.pop(1).split())); "
    program += "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    process = start("-c", program, absent, tiny_export / "predict.py", "absent.jpg", tmp_path)
    out, errors = finish(process, status=1)
    found, confidences, names = zip(*(x.split("\t") for x in out.splitlines()), strict=True)
    assert list(found) == files and errors.count("\n") == 1 and "absent.jpg" in errors
    assert list(names) == [name or "(no answer)" for name in wanted.names]
    np.testing.assert_allclose(np.float32(confidences), wanted.confidences, atol=1e-3)


KINDS = ["RGB JPEG", "CMYK JPEG", "L JPEG", "RGBA PNG", "LA PNG", "P PNG", "1 PNG", "I;16 PNG"]
KINDS += ["P GIF", "RGB TIFF", "I;16 TIFF", "F TIFF", "I;16 PPM", "RGBA WEBP", "RGB HEIF"]


@pytest.fixture(scope="module")
def copied(tiny_export):
    return type(exported.script(tiny_export).Model().framing)


@settings(max_examples=200)
@given(
    st.tuples(st.integers(1, 200), st.integers(1, 200)),
    st.sampled_from([{}, {"stretch": True}, {"window": 7, "resample": "bilinear"}]),
    st.sampled_from(KINDS),
    st.sampled_from([12, 16]),
    st.sampled_from([None, *profiles.SPACES]),
    st.integers(1, 8),
)
def test_the_script_prepares_the_same_pixels(copied, shape, options, kind, bits, space, turn):
    (mode, form), exif = kind.split(), Image.Exif()
    noise = np.random.RandomState(0).randint(0, 256, (*shape, 4), np.uint8)
    image = Image.fromarray(noise[..., 0] * np.uint16(2 ** (bits - 8)) if mode == "I;16" else noise)
    exif.update({274: turn} | ({281: 2**bits - 1} if kind == "I;16 TIFF" else {}))
    of_mode = profiles.grey if Image.getmodebase(mode) == "L" else profiles.rgb
    profile = space and (profiles.black_ink_only() if mode == "CMYK" else of_mode(space))
    pillow_heif.register_heif_opener()
    with tempfile.NamedTemporaryFile() as file:
        image.convert(mode).save(file.name, form, exif=exif.tobytes(), icc_profile=profile)
        ours, theirs = (cls(size=10, **options).read(file.name) for cls in (Framing, copied))
    assert copied is not Framing and (ours == theirs).all()


def test_every_kind_of_file_gets_the_librarys_answer(tiny_export, tiny_run, tmp_path):
    for name, save in SAVERS.items():  # Three of them have 12 bits.
        save(tmp_path / name)
    files = list(find_media(tmp_path))
    wanted = fbjax.load(tiny_run).classify(files, min_confidence=0.8, min_accuracy=0.96)
    names, confidences = zip(
        *map(exported.script(tiny_export).Model().classify, files), strict=True
    )
    assert list(names) == wanted.names
    np.testing.assert_allclose(confidences, wanted.confidences, atol=1e-4)


def test_the_code_is_the_librarys_own(tiny_export):
    copies = [x for x in (tiny_export / "fbjax_lite").rglob("*.py") if x.name != "__init__.py"]
    assert {"rules.py", "scheduler.py", "rgb.py"} <= {copy.name for copy in copies}
    for copy in copies:
        original = Path(fbjax.__file__).parent / copy.relative_to(tiny_export / "fbjax_lite")
        assert copy.read_text("utf-8").replace("fbjax_lite.", "fbjax.") == original.read_text(
            "utf-8"
        )


def test_the_script_finds_the_same_files(tiny_export, tmp_path, monkeypatch, capsys):
    for name in ("a", ".ipynb_checkpoints", "@eaDir", "__MACOSX", "../elsewhere"):
        tiny.write_folders(tmp_path / "photos" / name, 4)
    (tmp_path / "photos/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "photos/a/loop").symlink_to(tmp_path / "photos")
    (tmp_path / "empty").mkdir()
    script = exported.script(tiny_export)
    assert script.main(script.Model, [tmp_path / "photos", tmp_path / "empty"]) == 1
    out, errors = capsys.readouterr()
    found = [Path(line.split("\t")[0]) for line in out.splitlines()]
    assert found == list(find_media(tmp_path / "photos")) and len(found) == 8
    assert "empty holds no image" in errors


def test_the_weights_are_stored_once(tiny_export, tiny_run):
    kernels = [x for x in jax.tree.leaves(fbjax.load(tiny_run).variables) if x.size > 100]
    stored = [np.frombuffer((tiny_export / "weights.bin").read_bytes(), np.float32)]
    for path in tiny_export.glob("*.onnx"):
        inline = onnx.load(path, load_external_data=False).graph.initializer
        stored += [np.frombuffer(x.raw_data, np.float32) for x in inline if x.data_type == 1]
    assert [(np.concatenate(stored) == x.max()).sum() for x in kernels] == [1] * len(kernels)


@pytest.mark.parametrize("name", ["predict.py", "fbjax_lite/system/errors.py", "iteration1.onnx"])
def test_a_file_that_the_user_changed_is_never_overwritten(tiny_export, tiny_run, tmp_path, name):
    folder = shutil.copytree(tiny_export, tmp_path / "copy")
    with (folder / name).open("a") as script:
        script.write("# Mine.")
    with pytest.raises(fbjax.StorageError, match=f"your own {name}"):
        fbjax.export_onnx(fbjax.load(tiny_run), folder)


def test_an_export_of_format_2_is_replaced(tmp_path):
    (tmp_path / "predict.py").write_bytes(script := b"# As that release wrote it.")
    (tmp_path / "iteration2.onnx").touch()
    facts = {"format_version": 2, "graphs": ["", ""], "script_key": content_key(script)}
    (tmp_path / "model.json").write_text(json.dumps(facts))
    fbjax.export_onnx(untrained(lambda x: x), tmp_path)
    assert exported.script(tmp_path).Model().classify(ROOT / "docs/rocket.jpg")[0]
    assert not (tmp_path / "iteration2.onnx").exists()


@pytest.mark.parametrize("name", ["iteration1.onnx", "weights.bin", "model.json", "fbjax_lite"])
@pytest.mark.parametrize("linked", [False, True])
def test_a_users_own_file_is_in_the_way_until_it_is_moved(tmp_path, name, linked):
    model, own = untrained(lambda x: x), tmp_path / name
    own.symlink_to("elsewhere") if linked else own.write_text("Mine.")
    with pytest.raises(fbjax.StorageError, match=f"your own {name}. Move that"):
        fbjax.export_onnx(model, tmp_path)
    assert os.listdir(tmp_path) == [name]
    own.rename(tmp_path / "moved")
    fbjax.export_onnx(model, tmp_path)


def test_an_old_onnx_runtime_can_read_it_or_is_told(tiny_export, monkeypatch):
    graph = onnx.load(tiny_export / "iteration1.onnx")
    assert (graph.ir_version, graph.opset_import[0].version) == (10, 21)  # The most for 1.20.
    monkeypatch.setattr("onnxruntime.__version__", "1.19.2")
    script = exported.script(tiny_export)
    with pytest.raises(SystemExit, match=r"needs ONNX Runtime 1\.20 or later, and this is 1\.19"):
        script.main(script.Model, ["a.jpg"])


def test_the_script_reads_a_buffer_that_was_just_written(tiny_export):
    model, photo = exported.script(tiny_export).Model(), ROOT / "docs/rocket.jpg"
    (buffer := io.BytesIO()).write(photo.read_bytes())
    assert model.classify(buffer) == model.classify(photo)
