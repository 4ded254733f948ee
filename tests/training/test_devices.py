import shutil
import socket

import chex
import jax
import numpy as np
import pytest

import fbjax
from fbjax.classification.trainer import Classification
from fbjax.modular.sorting.trainer import Sorting
from fbjax.training import loop
from tests import tiny
from tests.presets import preset
from tests.processes import finish, start

LAYOUTS = ("one device", "eight devices", "two hosts")


def train(layout, source, workdir, status=0):
    """Returns the log of the last host."""
    flags = tiny.flags(steps=8, checkpoint_every=4, iterations=2)
    arguments = ("-m", "experiments.images", f"--source={source}", *flags)
    if layout != "two hosts":
        devices = "8" if layout == "eight devices" else "1"
        return finish(start(*arguments, f"--workdir={workdir}", JAX_NUM_CPU_DEVICES=devices))[1]
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        shared = (f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--hosts=2")
    folders = (workdir, workdir.with_name("second host"))
    hosts = [start(*arguments, *shared, f"--host={i}", f"--workdir={folders[i]}") for i in (0, 1)]
    try:
        _, log = (finish(host, status)[1] for host in hosts)
    finally:
        for host in hosts:
            host.kill()
    assert not folders[1].exists()
    return log


def test_an_error_on_the_first_host_stops_the_second(tiny_run, tmp_path):
    log = train("two hosts", tiny.write_folders(tmp_path), tiny_run, status=1)
    assert "Error: On host 0: " in log and "other settings" in log


def test_every_layout_trains_alike_and_resumes_another(tmp_path):
    source = tiny.write_folders(tmp_path / "images")
    for layout, count in zip(LAYOUTS, (1, 8, 2), strict=True):
        assert f"Training on {count} x cpu" in train(layout, source, tmp_path / layout)
    for before, layout in zip(np.roll(LAYOUTS, 1), LAYOUTS, strict=True):
        folder = shutil.copytree(tmp_path / before, tmp_path / f"resumed on {layout}")
        shutil.rmtree(folder / "checkpoints/8")
        (folder / "results.json").unlink()
        assert "Resuming from step 4" in train(layout, source, folder)
    runs = [tmp_path / f"{prefix}{layout}" for layout in LAYOUTS for prefix in ("", "resumed on ")]
    chex.assert_trees_all_close(*(fbjax.load(run).variables for run in runs), atol=1e-4)


def classification(stage=range(3), **changes):
    task = Classification(tiny.settings(widths=(48,), strides=(1,), **changes), tiny.data())
    return task, stage, next(task.batches(0))


def sorting(name, *stage):
    return Sorting(preset(fbjax.SorterSettings, name, "--length=3")), stage, ()


TASKS = {
    "paper gates": lambda: classification(gates="paper", cell="lstm", curriculum=3),
    "light gates": lambda: classification(
        precision="bfloat16", remat=True, optimizer="muon", zooms=(0.5, 1)
    ),
    "light gates, one zoom": lambda: classification(range(1, 2), zooms=(0.5, 2)),
    "modular": lambda: sorting("sort_modular", "swap", "controller"),
    "monolithic": lambda: sorting("sort_monolithic", "monolithic"),
}


@pytest.mark.parametrize("name", TASKS)
def test_training_lowers_for_accelerators_without_the_cpu_path(name):
    task, stage, batch = TASKS[name]()
    state = jax.eval_shape(task.initial_state, jax.random.key(0))
    step = loop.jit_train_step(task)
    for platform in ("tpu", "cuda", "cpu") if "gates" in name else ("tpu", "cuda"):
        module = jax.export.export(step, platforms=[platform])(
            stage, state, batch, 0, 0
        ).mlir_module()
        assert "dot_general" in module
        assert ("cpu_convolution" in module) == (platform == "cpu")
