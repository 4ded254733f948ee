import json
import shutil

import numpy as np
import pytest

import fbjax
from experiments import images
from fbjax.cli.presets import CONFIGS
from tests import tiny
from tests.processes import command, finish, start


def test_an_error_is_one_line_without_a_traceback(tiny_run):
    _, errors = command("cifar", f"--workdir={tiny_run}", "--seed=9", "--source=x", status=1)
    assert errors.startswith("Error: ") and errors.count("\n") == 1 and "other settings" in errors


def test_folders_train_to_a_model_that_can_be_fine_tuned(tiny_run, tmp_path, capsys):
    source = tiny.write_folders(tmp_path / "photos", names=("a", "b", "c", "c"))
    (source / "a/broken.png").write_bytes(b"")
    (tmp_path / "groups.csv").write_text("a;x\nb;x\nc;y")
    flags = [
        f"--source={source}",
        f"--taxonomy={tmp_path / 'groups.csv'}",
        f"--init_from={tiny_run}",
        *("--flagfile", str(CONFIGS / "images_quick.cfg")),
    ]
    flags += ["--steps=2", "--optimizer=sgd", "--learning_rate=1e-9", "--one_iteration_share=0"]
    images.main([*flags, f"--workdir={tmp_path / 'run'}"])
    out, errors = capsys.readouterr()
    assert "report.html" in out and "broken.png" in errors and "1 file skipped" in errors
    shutil.rmtree(source)
    tuned, parent = fbjax.load(tmp_path / "run"), fbjax.load(tiny_run)
    assert tuned.taxonomy == fbjax.Taxonomy.from_groups("abc", "xxy")
    kernels = (m.variables["params"]["stem"]["layer0"]["kernel"] for m in (tuned, parent))
    np.testing.assert_allclose(*kernels, atol=1e-6)


def test_what_was_understood_is_printed_and_val_validates(tmp_path, caplog):
    caplog.set_level("INFO", "fbjax")
    for seed, (split, count) in enumerate({"train": 40, "val": 16, "test": 12}.items()):
        tiny.write_folders(tmp_path / "pets" / split, count, seed=seed)
    images.main(
        [f"--source={tmp_path / 'pets'}", f"--workdir={tmp_path / 'run'}", *tiny.flags(steps=1)]
    )
    assert "pets has 4 classes: blue, dark, green, red." in caplog.text
    assert "40 training (28 to fit, 12 for calibration), 16 validation, 12 test" in caplog.text
    assert json.loads((tmp_path / "run/results.json").read_text())["images"]["validation"] == 16


@pytest.mark.parametrize("place", ["cache", "run"])
def test_a_disk_that_takes_no_more_gets_one_clear_line(tmp_path, place):
    source = tiny.write_folders(tmp_path / "images", 400)
    if place == "run":
        fbjax.load_folders(source, 8, data_dir=tmp_path / "cache", stretch=True)
    limited = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (3000, 3000))\n"
    limited += "from experiments import images; images.run(images.main)"
    paths = (
        f"--source={source}",
        f"--workdir={tmp_path / 'run'}",
        f"--data_dir={tmp_path / 'cache'}",
    )
    process = start("-Bc", limited, *paths, *tiny.flags(steps=1), JAX_ENABLE_COMPILATION_CACHE="0")
    _, errors = finish(process, status=1)
    last = errors.splitlines()[-1]
    assert "Traceback" not in errors and last.startswith(f"Error: Cannot write {tmp_path / place}")
    assert ": File too large. Check that" in last


def test_a_write_that_ends_after_its_loop_prints_nothing():
    program = """
import asyncio, weakref
from fbjax.cli.process import run

def main(arguments):
    (loop := asyncio.new_event_loop()).close()
    late, other = set(), set()
    kept = weakref.ref(late, lambda _: loop.call_soon(print)), weakref.ref(other, lambda _: 1 / 0)
    del late, other

run(main, ["--help"])
"""
    _, errors = finish(start("-c", program))
    assert "ZeroDivisionError" in errors and "Event loop" not in errors
