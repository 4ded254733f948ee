"""What each module is shown in training, and how its outputs are marked."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from fbjax.layers.lstm import LSTMState, zero_state
from fbjax.modular.sorting import local, recurrent, reference, sampling
from fbjax.modular.sorting.designs import DESIGNS, assemble
from fbjax.modular.sorting.tape import Tape, with_null
from fbjax.settings import Settings, setting

_SATURATION = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lessons(Settings):
    """What is taught, and on which lists. The defaults are the paper's."""

    design: str = setting(
        "paper", "LSTMs over the whole list, or networks at the pointers.", choices=tuple(DESIGNS)
    )
    goal: str = setting("sort", "What the controller learns to do.", choices=reference.GOALS)
    length: int = setting(10, "The longest training list.", at_least=2, at_most=25)
    sampling: str = setting("beta", "How lengths are drawn.", choices=("beta", "uniform"))
    noise: float = setting(0.4, "Eq. 1's bound on the input noise.", at_least=0, at_most=0.49)
    sharpness: float = setting(100.0, "Eq. 2's factor inside the softmax.", at_least=1)
    window: int = setting(
        0, "Steps of a trace in each update of the paper's controller; 0 for all.", at_least=0
    )


class Marks(NamedTuple):
    """The paper's two measures.

    Attributes:
      wrong, marked: How many examples had any mistake, and how many there were.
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


def _judge(logits: jax.Array, target: jax.Array, categorical: bool) -> tuple[jax.Array, ...]:
    """The cross-entropy, the mistakes and the unsaturated share of each choice or bit."""
    if categorical:
        loose = (abs(jax.nn.softmax(logits) - target) > _SATURATION).mean(-1)
        wrong = logits.argmax(-1) != target.argmax(-1)
        return optax.softmax_cross_entropy(logits, target), wrong, loose
    loose = abs(jax.nn.sigmoid(logits) - target) > _SATURATION
    return optax.sigmoid_binary_cross_entropy(logits, target), (logits > 0) != (target > 0.5), loose


def _mark_batch(logits: jax.Array, target: jax.Array, categorical: bool) -> tuple[jax.Array, Marks]:
    losses, wrong, loose = _judge(logits, target, categorical)
    erred = wrong.reshape(len(wrong), -1).any(-1)
    return losses.mean(), Marks(erred.sum(), jnp.array(len(erred)), loose.mean())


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
) -> tuple[jax.Array, Marks]:
    """One operator on noisy tapes. `swap` meets every pair, in order or not, to be reusable."""
    operator = DESIGNS[lessons.design].OPERATORS[name]
    tape_key, noise_key = jax.random.split(key)
    tapes = _random_tapes(lessons, tape_key, lengths)
    noisy = sampling.add_noise(noise_key, tapes, lessons.noise, lessons.sharpness)
    logits = jax.vmap(lambda tape: operator.logits(params, operator.select(tape)))(noisy)
    return _mark_batch(logits, jax.vmap(operator.target)(tapes), operator.categorical)


def local_controller_loss(
    lessons: Lessons, params: Any, key: jax.Array, lengths: jax.Array
) -> tuple[jax.Array, Marks]:
    """The local controller on single steps, after any previous action."""
    tape_key, action_key = jax.random.split(key)
    glimpses = jax.vmap(reference.Glimpse.of)(_random_tapes(lessons, tape_key, lengths))
    previous = jax.random.randint(action_key, lengths.shape, 0, reference.ACTIONS)
    _, logits = jax.vmap(local.controller(params).policy)(previous, glimpses)
    actions = reference.next_action(lessons.goal, glimpses, previous)
    return _mark_batch(logits, jax.nn.one_hot(actions, reference.ACTIONS), categorical=True)


def _judge_choices(logits: jax.Array, traces: reference.Trace) -> tuple[jax.Array, ...]:
    """The mean loss, whether each trace has a mistake, and the unsaturated share."""
    targets = jax.nn.one_hot(traces.actions, reference.ACTIONS)
    losses, wrong, loose = _judge(logits, targets, categorical=True)
    live = traces.live
    return losses.mean(where=live), (wrong & live).any(-1), loose.mean(where=live)


def recurrent_controller_loss(
    lessons: Lessons, params: Any, key: jax.Array, lengths: jax.Array, episodes: Episode
) -> tuple[jax.Array, Marks, Episode]:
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
    loss, wrong, loose = _judge_choices(logits, traces)
    episodes = Episode(traces.end, traces.actions[:, -1], memory, episodes.erred | wrong)
    ended = episodes.previous == reference.EOP
    return loss, Marks((episodes.erred & ended).sum(), ended.sum(), loose), episodes


def monolithic_loss(
    lessons: Lessons, params: Mapping[str, Any], key: jax.Array, lengths: jax.Array
) -> tuple[jax.Array, Marks]:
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
    choice_loss, wrong_choice, _ = _judge_choices(choices, traces)
    losses, wrong, loose = _judge(digits, with_null(traces.end.digits), categorical=True)
    erred = wrong.any(-1) | wrong_choice
    return losses.mean() + choice_loss, Marks(erred.sum(), jnp.array(len(erred)), loose.mean())
