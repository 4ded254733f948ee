"""A sorter that sees only the cells at its pointers, so that no part of it depends on length.

Every decision is a network's. The selective parts, written by hand, fetch the cells and round
what they write back. So a pointer network sees one of 2 inputs, `swap` one of 100, and the
controller one of 2,000, and the proof can try them all.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fbjax.modular.agent import Agent, Controller, Operator
from fbjax.modular.pointer import Perceptron, pointer_operator
from fbjax.modular.problem import LearnedController, LearnedOperator, Problem
from fbjax.modular.sorting import reference
from fbjax.modular.sorting.reference import ACTIONS, Observation
from fbjax.modular.sorting.reward import reward
from fbjax.modular.sorting.sampling import sample_list, sample_midway
from fbjax.modular.sorting.tape import DIGITS, Cells, Tape

LONGEST = 2000


class ControllerNetwork(nn.Module):
    """The logits of the next action, from an observation and the previous action."""

    @nn.compact
    def __call__(self, observation: Observation, previous: jax.Array) -> jax.Array:
        digits = jax.nn.one_hot(jnp.stack(observation[:2]), DIGITS).ravel()
        x = jnp.concatenate([digits, jnp.stack(observation[2:]), jax.nn.one_hot(previous, ACTIONS)])
        return Perceptron((ACTIONS,), name="policy")(x)


def _controller(goal: str) -> LearnedController:
    def labelled(observation: Observation, previous: Any) -> Any:
        return (observation, previous), reference.next_action(goal, observation, previous)

    def example(key: jax.Array, length: jax.Array, room: int) -> Any:
        cells_key, action_key = jax.random.split(key)
        observation = Observation.of(sample_midway(cells_key, length, room))
        return labelled(observation, jax.random.randint(action_key, (), 0, ACTIONS))

    every: Any = np.indices((DIGITS, DIGITS, 2, 2, ACTIONS)).reshape(5, -1)
    a, b, a_last, b_last, previous = every
    cases = labelled(Observation(a, b, a_last == 1, b_last == 1), previous)
    return LearnedController(
        network=ControllerNetwork(), digest=Observation.of, examples=example, cases=cases
    )


def _pointer(reads: str, writes: str) -> LearnedOperator:
    return pointer_operator(
        is_last=lambda cells: cells.is_last(getattr(cells, reads)),
        shift=lambda cells, by: cells._replace(**{writes: getattr(cells, reads) + by}),
        sample=sample_midway,
    )


def _swap() -> LearnedOperator:
    def labelled(pairs: Any) -> Any:
        return jax.nn.one_hot(pairs, DIGITS), pairs[..., ::-1]

    return LearnedOperator(
        network=Perceptron((2, DIGITS)),
        examples=lambda *draw: labelled(sample_midway(*draw).pointed()),
        select=lambda cells: jax.nn.one_hot(cells.pointed(), DIGITS),
        update=lambda cells, digits: cells.write(digits.argmax(-1)),
        cases=labelled(np.indices((DIGITS, DIGITS)).reshape(2, -1).T),
        exact=reference.OPERATORS["swap"],
    )


def problem(goal: str) -> Problem:
    """Sorting or reversing, on `Cells`."""
    pointers = {"mova": _pointer("a", "a"), "movb": _pointer("b", "b"), "retb": _pointer("a", "b")}
    return Problem(
        operators={**pointers, "swap": _swap()},
        controller=_controller(goal),
        sample=sample_list,
        step_limit=reference.most_steps,
        solved=lambda first, last: reference.is_answer(goal, first.values, last.values),
        reference=lambda x, previous: reference.next_action(goal, Observation.of(x), previous),
        reward=reward,
        show=Cells.show,
    )


def on_tapes(agent: Agent) -> Agent:
    """The same agent for `Tape`s, whose steps cost more as the list grows."""

    def convert(operator: Operator) -> Operator:
        return Operator(
            operator.function,
            lambda tape: operator.select(tape.read()),
            lambda tape, output: Tape.of(*operator.update(tape.read(), output)),
        )

    inner = agent.controller
    controller = Controller(inner.policy, lambda tape: inner.digest(tape.read()), inner.memory)
    return Agent({name: convert(x) for name, x in agent.operators.items()}, controller)
