"""Teaching a controller by reward: REINFORCE, with other attempts as each one's baseline."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from fbjax.modular.agent import Representation
from fbjax.modular.losses import ErrorCounts, draw
from fbjax.modular.problem import CONTROLLER, Problem
from fbjax.modular.settings import AgentSettings


class Attempt(NamedTuple):
    """One sampled rollout. All but `solved` have a first axis of steps.

    Attributes:
      live: False for the padding after its end, where the rewards are 0.
      solved: Whether it halted with a right answer.
    """

    observations: Any
    previous: jax.Array
    actions: jax.Array
    rewards: jax.Array
    live: jax.Array
    solved: jax.Array


def attempt(
    problem: Problem,
    params: Mapping[str, Any],
    steps: int,
    start: Representation,
    key: jax.Array,
    temperature: jax.Array | float = 1.0,
) -> Attempt:
    """Runs the agent, drawing each action from softmax(logits / temperature)."""
    agent, controller, halt = problem.assemble(params), problem.modules[CONTROLLER], problem.halt
    reward = problem.reward
    assert reward

    def step(state: tuple, noise: jax.Array) -> tuple[tuple, tuple]:
        before, memory, previous, live = state
        observation = controller.digest(before)
        memory, logits = controller.step(params[CONTROLLER], memory, observation, previous)
        action = jnp.where(live, (logits + noise).argmax(), halt).astype(jnp.int32)
        after, succeeded = agent.apply(action, before, mapped=True)
        earned = jnp.where(live, reward(before, action, after), 0.0)
        state = after, memory, action, (action != halt) & succeeded
        return state, (observation, previous, action, earned, live)

    # Its argmax with the logits is a draw.
    noise = temperature * jax.random.gumbel(key, (steps, halt + 1))
    first = start, controller.memory, jnp.int32(halt), True
    (end, *_), (observations, previous, actions, rewards, live) = jax.lax.scan(step, first, noise)
    solved = (live & (actions == halt)).any() & problem.solved(start, end)
    return Attempt(observations, previous, actions, rewards, live, solved)


def advantages(rewards: jax.Array, discount: float) -> jax.Array:
    """For rewards r [attempts, steps] on one problem: G[i, t] - mean over j != i of G[j, t].

    G[i, t] = r[i, t] + discount G[i, t + 1]. The baseline does not depend on attempt i's actions,
    so it adds no bias, and no critic has to be trained.
    """
    chex.assert_rank(rewards, 2)
    chex.assert_axis_dimension_gt(rewards, 0, 1)

    def earlier(later: jax.Array, reward: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (reward + discount * later,) * 2

    returns = jax.lax.scan(earlier, jnp.zeros(len(rewards)), rewards.T, reverse=True)[1].T
    return returns - (returns.sum(0) - returns) / (len(rewards) - 1)


def reward_loss(
    problem: Problem,
    settings: AgentSettings,
    params: Mapping[str, Any],
    key: jax.Array,
    lengths: jax.Array,
    entropy: jax.Array | float,
    temperature: jax.Array | float = 1.0,
) -> tuple[jax.Array, ErrorCounts, jax.Array]:
    """A loss whose gradient is the policy gradient, the failures, and the mean total reward."""
    room, (key, attempt_key) = settings.lessons.length, jax.random.split(key)
    controller = problem.modules[CONTROLLER]
    # Sampling keeps nothing for the backward pass. The controller runs again below, for that.
    frozen, steps = jax.lax.stop_gradient(params), problem.step_limit(room)
    run = functools.partial(attempt, problem, frozen, steps, temperature=temperature)
    attempts = jax.vmap(jax.vmap(run, (None, 0)))(
        draw(problem.sample, key, lengths, room),
        jax.random.split(attempt_key, (len(lengths), settings.rollouts)),
    )
    follow = functools.partial(controller.follow, params[CONTROLLER], controller.memory)
    _, logits = jax.vmap(jax.vmap(follow))(attempts.observations, attempts.previous)
    logits /= temperature
    log_policy = jnp.where(logits == -jnp.inf, 0, jax.nn.log_softmax(logits))  # A masked action.
    taken = (log_policy * jax.nn.one_hot(attempts.actions, problem.halt + 1)).sum(-1)
    better = jax.vmap(advantages, (0, None))(attempts.rewards, settings.discount)
    gain = better * taken - entropy * (jax.nn.softmax(logits) * log_policy).sum(-1)
    counts = ErrorCounts.of(~attempts.solved, jnp.float32(0))
    return -gain.mean(where=attempts.live), counts, attempts.rewards.sum(-1).mean()
