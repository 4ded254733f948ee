"""Each module's training examples, its loss, and the paper's two stopping measures."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from fbjax.layers.lstm import LSTMState, zero_state
from fbjax.modular.sorting import local, recurrent, reference, sampling
from fbjax.modular.sorting.designs import DESIGNS, assemble
from fbjax.modular.sorting.lessons import Lessons
from fbjax.modular.sorting.tape import Tape, with_null

_SATURATION = 0.1


class ErrorCounts(NamedTuple):
    """The paper's two measures.

    Attributes:
      wrong, marked: How many examples had any mistake, and how many were scored.
      unsaturated: The share of output values more than 0.1 from their target.
    """

    wrong: jax.Array
    marked: jax.Array
    unsaturated: jax.Array


class Episode(NamedTuple):
    """A trace that the paper's controller is part-way through. It is over after `EOP`."""

    tape: Tape
    previous: jax.Array
    memory: LSTMState
    erred: jax.Array


def _start(values: jax.Array) -> Episode:
    memory = zero_state(recurrent.UNITS)
    return Episode(Tape.of(values), jnp.int32(reference.START), memory, jnp.array(False))


def no_episodes(lessons: Lessons, count: int) -> Episode:
    """Episodes that are all over, so the first update starts new ones."""
    return jax.vmap(_start)(jnp.zeros((count, lessons.length + 1), int))


def _elementwise_loss(
    logits: jax.Array, target: jax.Array, categorical: bool
) -> tuple[jax.Array, ...]:
    """The cross-entropy, the mistakes and the unsaturated share of each choice or bit."""
    if categorical:
        unsaturated = (abs(jax.nn.softmax(logits) - target) > _SATURATION).mean(-1)
        wrong = logits.argmax(-1) != target.argmax(-1)
        return optax.softmax_cross_entropy(logits, target), wrong, unsaturated
    unsaturated = abs(jax.nn.sigmoid(logits) - target) > _SATURATION
    return (
        optax.sigmoid_binary_cross_entropy(logits, target),
        (logits > 0) != (target > 0.5),
        unsaturated,
    )


def _batch_loss(
    logits: jax.Array, target: jax.Array, categorical: bool
) -> tuple[jax.Array, ErrorCounts]:
    losses, wrong, unsaturated = _elementwise_loss(logits, target, categorical)
    failed = wrong.reshape(len(wrong), -1).any(-1)
    return losses.mean(), ErrorCounts(failed.sum(), jnp.array(len(failed)), unsaturated.mean())


def _random_tapes(lessons: Lessons, key: jax.Array, lengths: jax.Array) -> Tape:
    # The local design must meet every input that its proof will try.
    sample = functools.partial(
        sampling.sample_tape, cells=lessons.length + 1, ordered=lessons.design == "paper"
    )
    return jax.vmap(sample)(jax.random.split(key, len(lengths)), lengths)


def _random_values(lessons: Lessons, key: jax.Array, lengths: jax.Array) -> jax.Array:
    sample = functools.partial(sampling.sample_values, cells=lessons.length + 1)
    return jax.vmap(sample)(jax.random.split(key, len(lengths)), lengths)


def operator_loss(
    lessons: Lessons, name: str, params: Any, key: jax.Array, lengths: jax.Array
) -> tuple[jax.Array, ErrorCounts]:
    """One operator on noisy tapes. `swap` meets every pair, in order or not, to be reusable."""
    operator = DESIGNS[lessons.design].OPERATORS[name]
    tape_key, noise_key = jax.random.split(key)
    tapes = _random_tapes(lessons, tape_key, lengths)
    noisy = sampling.add_noise(noise_key, tapes, lessons.noise, lessons.sharpness)
    logits = jax.vmap(lambda tape: operator.logits(params, operator.select(tape)))(noisy)
    return _batch_loss(logits, jax.vmap(operator.target)(tapes), operator.categorical)


def local_controller_loss(
    lessons: Lessons, params: Any, key: jax.Array, lengths: jax.Array
) -> tuple[jax.Array, ErrorCounts]:
    """The local controller on single steps, after any previous action."""
    tape_key, action_key = jax.random.split(key)
    observations = jax.vmap(reference.Observation.of)(_random_tapes(lessons, tape_key, lengths))
    previous = jax.random.randint(action_key, lengths.shape, 0, reference.ACTIONS)
    _, logits = jax.vmap(local.controller(params).policy)(previous, observations)
    actions = reference.next_action(lessons.goal, observations, previous)
    return _batch_loss(logits, jax.nn.one_hot(actions, reference.ACTIONS), categorical=True)


def _action_loss(logits: jax.Array, traces: reference.Trace) -> tuple[jax.Array, ...]:
    """The mean loss, whether each trace has a mistake, and the unsaturated share."""
    targets = jax.nn.one_hot(traces.actions, reference.ACTIONS)
    losses, wrong, unsaturated = _elementwise_loss(logits, targets, categorical=True)
    live = traces.live
    return losses.mean(where=live), (wrong & live).any(-1), unsaturated.mean(where=live)


def recurrent_controller_loss(
    lessons: Lessons, params: Any, key: jax.Array, lengths: jax.Array, episodes: Episode
) -> tuple[jax.Array, ErrorCounts, Episode]:
    """The paper's controller on the next `window` steps of each trace, with noisy tapes.

    Its memory runs on from one window to the next, though the gradient does not. Short windows
    waste no work on padding, and put more different lists into the same time.
    """
    values_key, noise_key = jax.random.split(key)
    fresh = jax.vmap(_start)(_random_values(lessons, values_key, lengths))
    over = episodes.previous == reference.EOP
    episodes = jax.tree.map(lambda new, old: jax.vmap(jnp.where)(over, new, old), fresh, episodes)
    steps = lessons.window or reference.most_steps(lessons.length)
    traces = jax.vmap(lambda e: reference.trace(lessons.goal, e.tape, steps, e.previous))(episodes)

    noisy = sampling.add_noise(noise_key, traces.tapes, lessons.noise, lessons.sharpness)
    memory, logits = jax.vmap(functools.partial(recurrent.follow, params))(episodes.memory, noisy)
    loss, wrong, unsaturated = _action_loss(logits, traces)
    episodes = Episode(traces.end, traces.actions[:, -1], memory, episodes.erred | wrong)
    ended = episodes.previous == reference.EOP
    return loss, ErrorCounts((episodes.erred & ended).sum(), ended.sum(), unsaturated), episodes


def monolithic_loss(
    lessons: Lessons, params: Mapping[str, Any], key: jax.Array, lengths: jax.Array
) -> tuple[jax.Array, ErrorCounts]:
    """The whole agent, end to end: the loss on its last list, plus that on its choices.

    The trace picks the operator at each step. No tape but the first is given, so the gradient
    passes through every step and module.
    """
    agent, steps = assemble("paper", params), reference.most_steps(lessons.length)

    def forced(values: jax.Array) -> tuple[reference.Trace, jax.Array, jax.Array]:
        trace = reference.trace(lessons.goal, Tape.of(values), steps)
        end, tapes = jax.lax.scan(
            lambda tape, action: (agent.apply(action, tape, mapped=True)[0], tape),
            Tape.of(values),
            trace.actions,
        )
        _, logits = recurrent.follow(params["controller"], agent.controller.memory, tapes)
        return trace, logits, jnp.log(with_null(end.digits).clip(0) + 1e-9)

    traces, choices, digits = jax.vmap(forced)(_random_values(lessons, key, lengths))
    choice_loss, wrong_choice, _ = _action_loss(choices, traces)
    losses, wrong, unsaturated = _elementwise_loss(
        digits, with_null(traces.end.digits), categorical=True
    )
    failed = wrong.any(-1) | wrong_choice
    return losses.mean() + choice_loss, ErrorCounts(
        failed.sum(), jnp.array(len(failed)), unsaturated.mean()
    )
