"""A user's own task, in processes of its own."""

import inspect
import os
import signal

import chex
import pytest

import fbjax
from tests import own_tasks
from tests.processes import finish, start

PROGRAM = """
import os, sys, time, jax
from tests import own_tasks
folder, last = sys.argv[1], int(sys.argv[2])

def batches(step):
    while step == last and not os.path.exists(f"{folder}/checkpoints/20"):
        time.sleep(0.05)
    if step == last:
        os.kill(os.getpid(), 9)
    return own_tasks.batches(step)

own_tasks.train(folder, batches=batches)
print(jax.device_count())
"""


def variables(folder):
    return fbjax.load(folder, network=own_tasks.Smoother()).variables


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    finish(start("-c", PROGRAM, folder := tmp_path_factory.mktemp("unbroken"), -1))
    return variables(folder)


def test_the_task_is_a_short_file():
    assert len(inspect.getsource(own_tasks).splitlines()) < 40


def test_killed_midway_it_resumes_to_the_same_weights(unbroken, tmp_path):
    finish(start("-c", PROGRAM, tmp_path, 35), -signal.SIGKILL)
    assert os.listdir(tmp_path / "checkpoints") == ["20"]
    finish(start("-c", PROGRAM, tmp_path, -1))
    chex.assert_trees_all_equal(variables(tmp_path), unbroken)


def test_two_devices_train_as_one_does(unbroken, tmp_path):
    two = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    assert finish(start("-c", PROGRAM, tmp_path, -1, **two))[0] == "2\n"
    chex.assert_trees_all_close(variables(tmp_path), unbroken, atol=1e-3)
