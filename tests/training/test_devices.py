import types

import jax
import pytest

import fbjax
from fbjax.classification.train.trainer import Classification
from fbjax.cli import hosts
from fbjax.modular.sorting.sorter import sorting_problem
from fbjax.modular.trainer import AgentTask
from fbjax.training import loop
from tests import tiny
from tests.presets import preset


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


def classification(stage=range(3), **changes):
    task = Classification(tiny.settings(widths=(48,), strides=(1,), **changes), tiny.data())
    return task, stage, next(task.batches(0))


def sorting(name, *stage):
    settings = preset(fbjax.SorterSettings, name, "--length=3")
    return AgentTask(settings, sorting_problem(settings.lessons)), stage, ()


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
