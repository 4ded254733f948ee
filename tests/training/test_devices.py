import shutil
import socket
import types

import chex
import jax
import numpy as np
import pytest

import fbjax
from experiments import hosts
from fbjax import storage
from fbjax.classification.trainer import Classification
from fbjax.modular.sorting.sorter import sorting_problem
from fbjax.modular.trainer import Teaching
from fbjax.training import loop
from tests import tiny
from tests.presets import preset
from tests.processes import finish, start

LAYOUTS = ("one device", "eight devices", "two hosts")
# On a TPU pod, the devices are not in the order of their hosts.
REVERSED_DEVICES = "import jax; jax.devices = lambda *a, f=jax.devices: f(*a)[::-1]"
COMMAND = "from experiments import command, images; command.run(images.main)"


def train(layout, source, workdir, status=0, first="pass"):
    """Returns the log of the last host. Each runs the statement `first` before the command."""
    flags = tiny.flags(steps=8, checkpoint_every=4, iterations=2)
    arguments = ("-c", f"{first}\n{COMMAND}", f"--source={source}", *flags)
    if layout != "two hosts":
        devices = "8" if layout == "eight devices" else "1"
        return finish(start(*arguments, f"--workdir={workdir}", JAX_NUM_CPU_DEVICES=devices))[1]
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        shared = (f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--hosts=2")
    folders = (workdir, workdir.with_name("second host"))
    both = [start(*arguments, *shared, f"--host={i}", f"--workdir={folders[i]}") for i in (0, 1)]
    try:
        _, log = (finish(host, status)[1] for host in both)
    finally:
        for host in both:
            host.kill()
    assert status or not folders[1].exists()
    return log


def test_an_error_on_the_first_host_stops_the_second(tiny_run, tmp_path):
    log = train("two hosts", tiny.write_folders(tmp_path), tiny_run, status=1)
    assert "Error: On host 0: " in log and "other settings" in log


def test_any_failure_of_the_first_host_stops_the_second(tmp_path):
    fault = "import fbjax.training.run_folder as r; r.check_folder = lambda *_: 1 / 0"
    log = train("two hosts", tiny.write_folders(tmp_path / "a"), tmp_path / "run", 1, fault)
    assert "Error: On host 0: ZeroDivisionError" in log


def test_a_run_on_another_hosts_disk_is_not_begun_again(tiny_run, tmp_path):
    shutil.copytree(tiny_run / "checkpoints", tmp_path / "second host/checkpoints")
    log = train("two hosts", tiny.write_folders(tmp_path / "a"), tmp_path / "run", status=1)
    assert "further along on host 1" in log and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("tasks", "visible", "gpus"), [(2, "4,5,6", [0, 1, 2]), (8, "3", [0]), (8, "0,1,2,3", None)]
)
def test_under_slurm_no_gpu_is_left_idle_or_missed(tasks, visible, gpus):
    job = {"SLURM_NTASKS": str(tasks), "SLURM_STEP_NUM_NODES": "2"}
    assert hosts.local_gpus(job | {"CUDA_VISIBLE_DEVICES": visible}) == gpus
    assert hosts.local_gpus({"CUDA_VISIBLE_DEVICES": visible}) is None


@pytest.mark.parametrize(("capability", "warns"), [("7.5", True), ("10.0", False)])
def test_bfloat16_on_an_older_gpu_draws_a_warning(capability, warns, monkeypatch, caplog):
    gpu = types.SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [gpu])
    Classification(tiny.settings(precision="bfloat16"), tiny.data())
    assert ("no bfloat16" in caplog.text) == warns


@pytest.mark.slow
def test_every_layout_trains_alike_and_resumes_another(tmp_path):
    source = tiny.write_folders(tmp_path / "images")
    for layout, count in zip(LAYOUTS, (1, 8, 2), strict=True):
        assert f"Training on {count} x cpu" in train(layout, source, tmp_path / layout)
    for before, layout in zip(np.roll(LAYOUTS, 1), LAYOUTS, strict=True):
        folder = shutil.copytree(tmp_path / before, tmp_path / f"resumed on {layout}")
        shutil.rmtree(folder / "checkpoints/8")
        (folder / "results.json").unlink()
        assert "Resuming from step 4" in train(layout, source, folder, first=REVERSED_DEVICES)
    runs = [tmp_path / f"{prefix}{layout}" for layout in LAYOUTS for prefix in ("", "resumed on ")]
    chex.assert_trees_all_close(*(fbjax.load(run).variables for run in runs), atol=1e-4)
    assert len({tuple(storage.read_json(x / "results.json")["top1"]) for x in runs}) == 1


def classification(stage=range(3), **changes):
    task = Classification(tiny.settings(widths=(48,), strides=(1,), **changes), tiny.data())
    return task, stage, next(task.batches(0))


def sorting(name, *stage):
    settings = preset(fbjax.SorterSettings, name, "--length=3")
    return Teaching(settings, sorting_problem(settings.lessons)), stage, ()


TASKS = {
    "paper gates": lambda: classification(gates="paper", cell="lstm", curriculum=3),
    "light gates": lambda: classification(
        precision="bfloat16", remat=True, optimizer="muon", zooms=(0.5, 1)
    ),
    "light gates, one zoom": lambda: classification(range(1, 2), zooms=(0.5, 2)),
    "modular": lambda: sorting("sort_modular", "swap", "controller"),
    "reward": lambda: sorting("sort_reward", "controller"),
    "monolithic": lambda: sorting("sort_monolithic", "monolithic"),
}


@pytest.mark.parametrize("name", TASKS)
def test_training_lowers_for_accelerators_without_the_cpu_path(name):
    task, stage, batch = TASKS[name]()
    state = task.initial_state(jax.random.key(0))
    step = loop.jit_train_step(task)
    for platform in ("tpu", "cuda", "cpu") if "gates" in name else ("tpu", "cuda"):
        module = jax.export.export(step, platforms=[platform])(
            stage, state, batch, 0, 0
        ).mlir_module()
        assert "dot_general" in module
        assert ("cpu_convolution" in module) == (platform == "cpu")
