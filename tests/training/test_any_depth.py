"""Training up to a horizon, and running until the answer settles."""

import shutil
from collections.abc import Callable

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fbjax
from fbjax.networks.own_network import as_step_network
from fbjax.training.update import Horizon, TrainState, summed, update
from tests import own_tasks


class Adding(nn.Module):
    """Its output after t iterations is t w x."""

    iterations: int = 2

    @nn.compact
    def __call__(self, carry, x, iteration, train):
        carry = self.param("w", nn.initializers.zeros, ()) * x + (0 if carry is None else carry)
        return carry, carry


def batches(step):
    x = np.random.default_rng(step).normal(size=4)
    return x, 3 * x


def loss(outputs, targets, iteration):
    return jnp.square(outputs - (iteration + 1) * targets).mean()


def test_a_carried_batch_takes_the_steps_of_truncated_backpropagation(tmp_path):
    model = fbjax.train(Adding(), batches, loss, optax.sgd(0.002), tmp_path, steps=11, horizon=8)
    w, done = 0.0, 8
    for x, y in map(batches, range(11)):
        slope = sum(2 * t * x * t * (w * x - y) for t in (1, 2))
        if done >= 8:
            old_x, old_y, carry, done = x, y, 2 * w * x, 2
        slope += sum(2 * t * old_x * (carry + t * w * old_x - (done + t) * old_y) for t in (1, 2))
        carry, done, w = carry + 2 * w * old_x, done + 2, w - 0.002 * slope.mean()
    assert model.variables["params"]["w"] == pytest.approx(w, 1e-5)


def resumed(unbroken, folder):
    shutil.copytree(unbroken, folder, ignore=shutil.ignore_patterns("model", "results.json"))
    shutil.rmtree(max(folder.glob("checkpoints/*"), key=lambda x: int(x.name)))
    return folder


def test_a_run_resumes_exactly_in_the_middle_of_a_carried_batch(tmp_path):
    options = {"steps": 9, "horizon": 15, "checkpoint_every": 6}
    whole = own_tasks.train(tmp_path / "a", **options)
    again = own_tasks.train(resumed(tmp_path / "a", tmp_path / "b"), **options)
    chex.assert_trees_all_equal(whole.variables, again.variables)
    for horizon, error, cause in [
        (9, fbjax.StorageError, "horizon is 15"),
        (3, ValueError, "over"),
    ]:
        with pytest.raises(error, match=cause):
            own_tasks.train(
                tmp_path / ("a" if horizon > 3 else "c"), **options | {"horizon": horizon}
            )


def test_a_quarter_of_a_batch_learns_to_keep_its_last_outputs():
    network, optimizer = as_step_network(Adding()), optax.sgd(0.002)
    horizon = Horizon(6, drift=lambda later, last: jnp.square(later - last).mean())
    state = TrainState(params := {"w": jnp.float32(1)}, {}, {}, optimizer.init(params))
    w, done, key = 1.0, 6, jax.random.key(0)
    for x, y in map(batches, range(5)):
        state, _ = update(
            network, summed(loss), optimizer, state, (x, y), key, range(2), (), horizon
        )
        slope = sum(2 * t * x * t * (w * x - y) for t in (1, 2)).mean()
        if done >= 6:
            old_x, last, carry, done = x[0], 2 * w * x[0], 2 * w * x[0], 2
        slope += sum(t * old_x * (carry + t * w * old_x - last) for t in (1, 2))
        carry, done, w = carry + 2 * w * old_x, done + 2, w - 0.002 * slope
    assert state.params["w"] == pytest.approx(w, 1e-5)


class Counting(nn.Module):
    """It counts up to its input. A negative one makes it flicker for ever."""

    iterations: int = 3

    def __call__(self, carry, x, iteration, train):
        assert iteration in (0, 1, 2)
        carry = 1 + (jnp.zeros_like(x) if carry is None else carry)
        return carry, {"count": jnp.where(x < 0, carry % 2, jnp.minimum(carry, x))}


@pytest.mark.parametrize("patience", [1, 4])
def test_each_input_stops_at_its_own_time_and_one_that_does_not_settle_is_no_answer(patience):
    model, x = fbjax.TrainedNetwork(Counting(), {}), np.float32([1, 30, 7, -1, 99, np.nan])
    found = model.settle(x, limit=50, patience=patience)
    assert found.settled.tolist() == [True] * 3 + [False] * 3
    assert found.iterations.tolist() == [1 + patience, 30 + patience, 7 + patience, 50, 50, 50]
    with pytest.raises(fbjax.NotHaltedError, match="input 3, 4, 5 did not settle in 50"):
        _ = found.outputs
    assert model.settle(x[:3], patience=patience).outputs["count"].tolist() == [1, 30, 7]


class Remembering(nn.Module):
    """Its carry gets longer at every iteration."""

    grow: Callable
    iterations: int = 2

    def __call__(self, carry, x, iteration, train):
        return self.grow(carry, x), x


@pytest.mark.parametrize(
    "grow",
    [
        lambda carry, x: x if carry is None else jnp.hstack([carry, x]),
        lambda carry, x: [*(carry or ()), x],
    ],
)
def test_a_carry_that_grows_is_refused_only_past_the_trained_iterations(grow):
    model, x = fbjax.TrainedNetwork(Remembering(grow), {}), np.ones((3, 2), np.float32)
    np.testing.assert_array_equal(model.predict(x), [x, x])
    for go_on in (lambda: model.predict(x, 4), lambda: model.settle(x)):
        with pytest.raises(fbjax.SettingsError, match="past its 2 iterations"):
            go_on()


def test_a_feedback_network_settles_where_its_stacked_outputs_do(tmp_path):
    network = fbjax.FeedbackNetwork(fbjax.Architecture(widths=(4,), strides=(1,), stack=1), 3)
    images = np.random.default_rng(0).normal(size=(6, 4, 4, 3)).astype(np.float32)
    task = {"batches": lambda _: (images, np.eye(3)[[0, 1, 2] * 2]), "steps": 2}
    model = own_tasks.train(tmp_path, network=network, **task)
    found, every = model.settle(images, limit=20, patience=5), model.predict(images, 20)
    for index, count in enumerate(found.iterations):
        answers = every[:, index].argmax(-1)
        assert count == next(t for t in range(6, 21) if len(set(answers[t - 6 : t])) == 1)
        np.testing.assert_allclose(found.outputs[index], every[count - 1, index], atol=1e-4)
