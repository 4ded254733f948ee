"""Agents that have trained agents as operators."""

import random
import shutil

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fbjax
from benchmarks.sorter import ORDERS
from experiments import sorting
from tests.dial import DIALS, Policy, dial, settings, teach


def test_the_preset_trains_both_levels_and_a_new_controller_keeps_the_comparer(tmp_path):
    for _ in range(2):  # The second finds it finished.
        sorting.main(["--preset=sort_integers", f"--workdir={tmp_path / 'run'}"])
    sorter = fbjax.load(tmp_path / "run")
    assert [*sorter.count_mistakes().values()] == [0] * 4
    assert sorter.sort([12, -7, 300, 10**20]) == [-7, 12, 300, 10**20]
    flags = ["--preset=sort_integers", f"--init_from={tmp_path / 'run'}", "--steps=2"]
    sorting.main([*flags, f"--workdir={tmp_path / 'next'}"])
    chex.assert_trees_all_equal(
        *(x.inner["compare"].modules for x in (sorter, fbjax.load(tmp_path / "next")))
    )


def test_nothing_is_trained_into_a_folder_of_other_files(tmp_path):
    (tmp_path / "notes.txt").touch()
    own = fbjax.SorterSettings(lessons=fbjax.Lessons(design="integers", noise=0))
    with pytest.raises(fbjax.StorageError, match="not empty"):
        fbjax.train_sorter(own, tmp_path)
    assert [x.name for x in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("order", ORDERS)
def test_ten_thousand_numbers_of_thirty_digits(order):
    numbers = ORDERS[order](random.Random(1), 10_000)
    assert fbjax.load("integer_sorter").sort(numbers) == sorted(numbers)


def two_dials(inner):
    """Turn one to zero, exchange them, and turn the other."""
    zero = inner.as_operator(6, lambda x: x[:5], lambda x, turned: x.at[:5].set(turned))
    return fbjax.Problem(
        operators={"zero": zero, "exchange": fbjax.Operator(lambda x: jnp.roll(x, 5))},
        controller=fbjax.LearnedController(network=Policy()),
        sample=lambda key, *_: jax.nn.one_hot(jax.random.randint(key, (2,), 0, 5), 5).ravel(),
        step_limit=lambda room: 5,
        solved=lambda first, last: (last[::5] > 0.5).all(),
        reference=lambda x, previous: jnp.select([x[0] < 0.5, x[5] < 0.5], [0, 1], 2),
        end_loss=lambda first, last: -jnp.log(last[::5]).sum(),
    )


@pytest.fixture(scope="module")
def inner(tmp_path_factory):
    teach(settings(), dial(), folder := tmp_path_factory.mktemp("inner"))
    return fbjax.load(folder, problem=dial())


@pytest.mark.parametrize("regime", ["modular", "monolithic"])
def test_a_users_agent_stays_frozen_and_is_saved_inside(inner, regime, tmp_path):
    assert teach(settings(regime=regime), two_dials(inner), tmp_path)["converged"]
    blank = fbjax.TrainedAgent(dial(), 2, jax.tree.map(np.zeros_like, inner.modules))
    outer = fbjax.load(tmp_path, problem=two_dials(blank))
    chex.assert_trees_all_equal(outer.inner["zero"].modules, inner.modules)
    steps = outer.trace(np.append(DIALS[2], DIALS[1]), 9)
    assert [(x.action, [y.action for y in x.inner]) for x in steps] == [
        ("zero", ["down", "down", "EOP"]),
        ("exchange", []),
        ("zero", ["down", "EOP"]),
        ("EOP", []),
    ]
    assert steps[1].representation.round().tolist() == [*DIALS[1], *DIALS[0]]
    with pytest.raises(fbjax.SettingsError, match="for controller, zero/down, zero/controller"):
        outer.count_mistakes()
    with pytest.raises(fbjax.StorageError, match="checksum of the agent zero"):
        teach(settings(regime=regime), two_dials(blank), tmp_path)


def test_a_gradient_passes_through_a_frozen_agent(inner):
    gradients = [
        jax.grad(lambda x, agent=agent: agent.as_operator(6)(x)[0])(DIALS[1])
        for agent in (inner, inner.agent)
    ]
    assert abs(gradients[0]).max() > 0
    np.testing.assert_allclose(*gradients, rtol=1e-5)


def test_a_larger_time_limit_resumes_a_run_exactly(tmp_path):
    def run(folder, seconds):
        return teach(settings(time_limit=seconds, log_every=10), dial(), tmp_path / folder)

    assert run("stopped", 0)["outcome"] == run("stopped", 0)["outcome"] == "time limit"
    shutil.rmtree(shutil.copytree(tmp_path / "stopped", tmp_path / "tidied") / "checkpoints")
    assert run("tidied", 600)["outcome"] == "time limit"
    assert run("stopped", 600)["steps"] == run("whole", 600)["steps"] > 10
    models = (fbjax.load(tmp_path / x, problem=dial()) for x in ("stopped", "whole"))
    chex.assert_trees_all_equal(*(x.modules for x in models))
    assert '"time_limit": 600' in (tmp_path / "stopped/settings.json").read_text("utf-8")
