"""The supervised losses, of one module or of the whole agent, and the two stopping measures."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from fbjax.modular.agent import Agent, Representation
from fbjax.modular.problem import CONTROLLER, Problem, Sampler, Table
from fbjax.modular.settings import Curriculum

NEAR = 0.1  # An output is saturated if it is this close to its target.


class ErrorCounts(NamedTuple):
    """The paper's two measures.

    Attributes:
      wrong, marked: How many examples had any mistake, and how many were scored.
      unsaturated: The share of output values more than 0.1 from their target.
    """

    wrong: jax.Array
    marked: jax.Array
    unsaturated: jax.Array

    @classmethod
    def of(cls, failed: jax.Array, unsaturated: Any) -> "ErrorCounts":
        """For a batch in which every example is scored."""
        return cls(failed.sum(), jnp.array(failed.size), unsaturated)


class Episode(NamedTuple):
    """A trace that the controller is part-way through. It is over once `previous` is the halt.

    `tape` is the representation, under the name that checkpoints have for it.
    """

    tape: Representation
    previous: jax.Array
    memory: Any
    erred: jax.Array


class Trace(NamedTuple):
    """Some steps of the reference policy on one problem.

    Attributes:
      before, previous: [steps, ...], the representation and the action before each step.
      actions: [steps].
      live: [steps], false for the padding after the halt.
      end: The representation after the last step.
    """

    before: Representation
    previous: jax.Array
    actions: jax.Array
    live: jax.Array
    end: Representation


def demonstrate(teacher: Agent, start: Representation, previous: Any, steps: int) -> Trace:
    """Follows `Problem.teacher` from `start`, as if `previous` had been its last action."""
    halt = len(teacher.operators)

    def step(state: tuple, _: Any) -> tuple[tuple, tuple]:
        representation, previous, live = state
        action = jnp.where(live, teacher.controller.policy(previous, representation)[0], halt)
        after, _ = teacher.apply(action, representation, mapped=True)
        return (after, action, action != halt), (representation, previous, action, live)

    (end, *_), history = jax.lax.scan(step, (start, jnp.int32(previous), True), length=steps)
    return Trace(*history, end=end)  # type: ignore[misc]


def draw(source: Table | Sampler, key: jax.Array, lengths: jax.Array, room: int) -> Any:
    """A batch with one problem or example for each length. A table's rows have no length."""
    if callable(source):
        keys = jax.random.split(key, len(lengths))
        return jax.vmap(lambda key, length: source(key, length, room))(keys, lengths)
    rows = jax.random.randint(key, lengths.shape, 0, len(source[1]))
    return jax.tree.map(lambda column: jnp.asarray(column)[rows], source)


def _score(logits: jax.Array, targets: jax.Array, output: str) -> tuple[jax.Array, ...]:
    """The loss, the mistakes and the unsaturated share of each choice, bit or value."""
    chex.assert_shape(targets, logits.shape[:-1] if output == "class" else logits.shape)
    if output == "class":
        one_hot = jax.nn.one_hot(targets, logits.shape[-1])
        unsaturated = (abs(jax.nn.softmax(logits) - one_hot) > NEAR).mean(-1)
        wrong = logits.argmax(-1) != targets
        return optax.losses.safe_softmax_cross_entropy(logits, one_hot), wrong, unsaturated
    if output == "bits":
        unsaturated = abs(jax.nn.sigmoid(logits) - targets) > NEAR
        wrong = (logits > 0) != (targets > 0.5)
        return optax.sigmoid_binary_cross_entropy(logits, targets), wrong, unsaturated
    wrong = abs(logits - targets) > NEAR
    return jnp.square(logits - targets), wrong, wrong


def example_loss(
    module: Any, params: Any, key: jax.Array, lengths: jax.Array, room: int
) -> tuple[jax.Array, ErrorCounts]:
    """An operator, or a controller without memory, on a batch of its examples."""
    inputs, targets = draw(module.examples, key, lengths, room)
    logits = jax.vmap(functools.partial(module.logits, params))(inputs)
    losses, wrong, unsaturated = _score(logits, targets, module.output)
    failed = wrong.reshape(len(wrong), -1).any(-1)
    return losses.mean(), ErrorCounts.of(failed, unsaturated.mean())


def _action_loss(logits: jax.Array, traces: Trace) -> tuple[jax.Array, ...]:
    """The mean loss, whether each trace has a mistake, and the unsaturated share."""
    (losses, wrong, unsaturated), live = _score(logits, traces.actions, "class"), traces.live
    return losses.mean(where=live), (wrong & live).any(-1), unsaturated.mean(where=live)


def _follow(problem: Problem, params: Any, memory: Any, before: Any, previous: Any) -> Any:
    controller = problem.modules[CONTROLLER]
    observations = jax.vmap(controller.digest)(before)
    return controller.follow(params[CONTROLLER], memory, observations, previous)


def new_episodes(problem: Problem, key: jax.Array, lengths: jax.Array, room: int) -> Episode:
    """Traces at their start. They also count as over, so the next update replaces them."""
    memory = problem.modules[CONTROLLER].memory
    start = jax.vmap(lambda x: Episode(x, jnp.int32(problem.halt), memory, jnp.array(False)))
    return start(draw(problem.sample, key, lengths, room))


def trace_loss(
    problem: Problem,
    lessons: Curriculum,
    params: Mapping[str, Any],
    key: jax.Array,
    lengths: jax.Array,
    episodes: Episode,
) -> tuple[jax.Array, ErrorCounts, Episode]:
    """The controller on the next `window` steps of each of the reference's traces.

    Its memory runs on from one window to the next, though the gradient does not. Short windows
    waste no work on padding, and put more different problems into the same time.
    """

    def over(episodes: Episode) -> jax.Array:
        return (episodes.previous == problem.halt) | (not lessons.window)

    key, noise_key = jax.random.split(key)
    fresh, ended = new_episodes(problem, key, lengths, lessons.length), over(episodes)
    episodes = jax.tree.map(lambda new, old: jax.vmap(jnp.where)(ended, new, old), fresh, episodes)
    teacher, steps = problem.teacher(params), lessons.window or problem.step_limit(lessons.length)
    traces = jax.vmap(lambda e: demonstrate(teacher, e.tape, e.previous, steps))(episodes)

    seen = traces.before
    if problem.noise:
        keys = jax.random.split(noise_key, traces.actions.shape)
        seen = jax.vmap(jax.vmap(problem.noise))(keys, seen)
    follow = jax.vmap(functools.partial(_follow, problem, params))
    memory, logits = follow(episodes.memory, seen, traces.previous)
    loss, wrong, unsaturated = _action_loss(logits, traces)
    episodes = Episode(traces.end, traces.actions[:, -1], memory, episodes.erred | wrong)
    ended = over(episodes)
    return loss, ErrorCounts((episodes.erred & ended).sum(), ended.sum(), unsaturated), episodes


def monolithic_loss(
    problem: Problem, params: Mapping[str, Any], key: jax.Array, lengths: jax.Array, room: int
) -> tuple[jax.Array, ErrorCounts]:
    """The whole agent, end to end: the problem's `end_loss`, plus the loss on its choices.

    The reference picks the operator at each step. No representation but the first is given, so
    the gradient passes through every step and module.
    """
    agent, teacher = problem.assemble(params), problem.teacher(params)
    memory = problem.modules[CONTROLLER].memory
    assert problem.end_loss

    def forced(start: Representation) -> tuple[Trace, jax.Array, Representation]:
        trace = demonstrate(teacher, start, problem.halt, problem.step_limit(room))
        end, before = jax.lax.scan(
            lambda x, action: (agent.apply(action, x, mapped=True)[0], x), start, trace.actions
        )
        return trace, _follow(problem, params, memory, before, trace.previous)[1], end

    starts = draw(problem.sample, key, lengths, room)
    traces, logits, ends = jax.vmap(forced)(starts)
    choice_loss, wrong_choice, unsaturated = _action_loss(logits, traces)
    failed = wrong_choice | jnp.logical_not(jax.vmap(problem.solved)(starts, ends))
    loss = jax.vmap(problem.end_loss)(starts, ends).mean() + choice_loss
    return loss, ErrorCounts.of(failed, unsaturated)
