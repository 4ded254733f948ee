"""A problem of one's own: turning a dial with five marks to zero."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import fbjax
from fbjax.modular.trainer import AgentTask
from fbjax.training.workflow import run_task

DIALS = np.eye(5, dtype=np.float32)
DOWN, UP, HALT = range(3)


class Policy(nn.Module):
    actions: int = 3

    @nn.compact
    def __call__(self, dial, previous):
        return nn.Dense(self.actions)(dial)


def down(**changes):
    table = DIALS, (np.arange(5) - 1) % 5
    fields = {"network": nn.Dense(5), "examples": table, "exact": lambda dial: jnp.roll(dial, -1)}
    return fbjax.LearnedOperator(**fields | changes)


def dial(operator=None, **changes):
    fields = {
        "operators": {"down": operator or down(), "up": fbjax.Operator(lambda x: jnp.roll(x, 1))},
        "controller": fbjax.LearnedController(network=Policy()),
        "sample": lambda key, length, room: jax.nn.one_hot(jax.random.randint(key, (), 0, 5), 5),
        "step_limit": lambda room: 6,
        "solved": lambda first, last: last.argmax() == 0,
        "reference": lambda dial, previous: jnp.where(dial.argmax() == 0, HALT, DOWN),
        "reward": lambda dial, action, _: (action == HALT) * (2 * dial[0].round() - 1) - 0.1,
        "end_loss": lambda first, last: -jnp.log(last[0]),
    }
    return fbjax.Problem(**fields | changes)


def settings(**changes):
    fields = {"lessons": fbjax.Curriculum(length=2), "learning_rate": 0.1, "steps": 1500}
    return fbjax.AgentSettings(**fields | {"log_every": 100} | changes)


def teach(its_settings, problem, folder):
    """`train_agent` without the report."""
    return run_task(AgentTask(its_settings, problem), folder)
