"""Teaching a problem of one's own: turning a dial with five marks to zero."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fbjax
from fbjax.modular import reinforcement
from tests.dial import DIALS, Policy, dial, down, settings, teach


@pytest.mark.parametrize(
    ("problem", "changes", "message"),
    [
        (lambda: dial(down(examples=(DIALS, np.arange(4)))), {}, "as many inputs as targets"),
        (lambda: dial(down(examples=[1, 2, 3])), {}, "tuple of arrays"),
        (lambda: dial(down(examples=(DIALS, DIALS))), {}, r"integer targets of shape \(\)"),
        (lambda: dial(down(examples=(DIALS, np.arange(1, 6)))), {}, "targets from 0 to 4"),
        (lambda: dial(down(update=lambda _, y: y.argmax())), {}, "down must return float32"),
        (lambda: dial(down(output="text")), {}, "class, bits, real"),
        (lambda: dial(operators={"../up": down()}), {}, "letters, digits"),
        (lambda: dial(operators={"controller": down()}), {}, "reserved"),
        (lambda: dial(controller=fbjax.LearnedController(network=Policy(2))), {}, "down, up, EOP"),
        (
            lambda: dial(solved=lambda first, last: first == last),
            {},
            "`solved` must give one value",
        ),
        (lambda: dial(reward=lambda x, *_: x), {}, "`reward` must give one value"),
        (lambda: dial(down(cases=lambda *_: 0)), {}, "cases of down must be a tuple"),
        (lambda: dial(sample=lambda key, _, room: jnp.ones(room)), {}, "depend on `room`"),
        (lambda: dial(reference=None, reward=None), {}, "Nothing teaches"),
        (lambda: dial(reward=None), {"from_reward": True}, "`reward`"),
        (lambda: dial(end_loss=None), {"regime": "monolithic"}, "`end_loss`"),
        (lambda: dial(down(exact=None)), {"regime": "monolithic"}, "`exact` code for down"),
        (dial, {"modules": ["up"]}, "among down, controller"),
        (dial, {"modules": ["down"]}, "init_from, an agent that has controller"),
        (dial, {"modules": ["down"], "init_from": "cifar100"}, "not a modular agent"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(problem, changes, message, tmp_path):
    with pytest.raises(fbjax.FbjaxError, match=message):
        teach(settings(**changes), problem(), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_advantages_are_those_of_the_equation():
    rewards = np.random.default_rng(0).normal(size=(3, 4))
    returns = np.array([[r[t:] @ 0.9 ** np.arange(4 - t) for t in range(4)] for r in rewards])
    wanted = [returns[i] - np.delete(returns, i, axis=0).mean(0) for i in range(3)]
    np.testing.assert_allclose(reinforcement.advantages(rewards, 0.9), wanted, atol=1e-5)


@pytest.mark.parametrize("temperature", [1.0, 0.5])
def test_the_policy_gradient_is_that_of_the_exact_expected_reward(temperature):
    problem = dial(fbjax.Operator(lambda x: jnp.roll(x, -1)), reference=None)
    params = {"controller": problem.initial_params("controller", jax.random.key(0))}

    def expected(params):
        logits = Policy().apply({"params": params["controller"]}, DIALS, None)
        policy = jax.nn.softmax(logits / temperature)
        value = jnp.zeros(5)
        for _ in range(6):
            later = jnp.stack([jnp.roll(value, 1), jnp.roll(value, -1), 2 * DIALS[0] - 1], axis=-1)
            value = (policy * (later - 0.1)).sum(-1)
        return value.mean()

    def sampled(params):
        own = dataclasses.replace(settings(), rollouts=4)
        lengths, key = np.full(20_000, 2), jax.random.key(1)
        return -reinforcement.reward_loss(problem, own, params, key, lengths, 0.0, temperature)[0]

    gradients = [jax.jit(jax.grad(f))(params) for f in (expected, sampled)]
    directions = (optax.tree.scale(1 / optax.tree.norm(x), x) for x in gradients)
    chex.assert_trees_all_close(*directions, atol=0.03)
