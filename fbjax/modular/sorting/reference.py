"""The algorithm that the networks learn, as ordinary functions. It only ever labels and checks."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fbjax.modular.agent import Agent, Controller, Operator
from fbjax.modular.sorting.tape import Tape

MOVA, MOVB, RETB, SWAP, EOP = range(5)
ACTIONS = 5
START = EOP  # The "previous action" of the first step.
GOALS = ("sort", "reverse")


def _right_of(tape: Tape, pointer: jax.Array) -> jax.Array:
    cell = pointer.argmax()
    return jax.nn.one_hot(jnp.where(tape.is_last(cell), cell, cell + 1), len(pointer))


def _swap(tape: Tape) -> Tape:
    cells = jnp.stack([tape.a.argmax(), tape.b.argmax()])
    return tape._replace(digits=tape.digits.at[cells].set(tape.digits[cells[::-1]]))


OPERATORS = {
    "mova": Operator(lambda tape: tape._replace(a=_right_of(tape, tape.a))),
    "movb": Operator(lambda tape: tape._replace(b=_right_of(tape, tape.b))),
    "retb": Operator(lambda tape: tape._replace(b=_right_of(tape, tape.a))),
    "swap": Operator(_swap),
}


class Observation(NamedTuple):
    """All that the algorithm needs to see: the digits under the pointers, and the flags."""

    under_a: jax.Array
    under_b: jax.Array
    a_is_last: jax.Array
    b_is_last: jax.Array

    @classmethod
    def of(cls, tape: Tape) -> "Observation":
        """Reads two cells and the two after them."""
        a, b = tape.a.argmax(), tape.b.argmax()
        return cls(
            tape.digits[a].argmax(), tape.digits[b].argmax(), tape.is_last(a), tape.is_last(b)
        )


def next_action(goal: str, observation: Observation, previous: jax.Array) -> jax.Array:
    """Selection sort: the first rule that applies. Swapping at every pair reverses instead."""
    swap = observation.under_a > observation.under_b if goal == "sort" else previous != SWAP
    rules = [observation.a_is_last, previous == MOVA, swap, ~observation.b_is_last]
    return jnp.select(rules, [EOP, RETB, SWAP, MOVB], MOVA)


def agent(goal: str) -> Agent:
    """The algorithm as an agent, whose memory is its previous action."""

    def policy(previous: jax.Array, observation: Observation) -> tuple[jax.Array, jax.Array]:
        action = next_action(goal, observation, previous).astype(jnp.int32)
        return action, jax.nn.one_hot(action, ACTIONS)

    return Agent(OPERATORS, Controller(policy, Observation.of, jnp.int32(START)))


def most_steps(length: int) -> int:
    """The longest trace for a list of this length, its `EOP` included."""
    return max(length * length - 1, 1)


class Trace(NamedTuple):
    """Some steps of the algorithm on one list.

    Attributes:
      tapes: [steps, ...], the tape before each step.
      actions: [steps].
      live: [steps], false for the padding after `EOP`.
      end: The tape after the last step.
    """

    tapes: Tape
    actions: jax.Array
    live: jax.Array
    end: Tape


def trace(goal: str, tape: Tape, steps: int, previous: jax.Array | int = START) -> Trace:
    """Follows the algorithm from `tape`, as if `previous` had been its last action."""
    algorithm = agent(goal)

    def step(state: tuple[Tape, jax.Array], _: None) -> tuple[tuple, tuple]:
        tape, previous = state
        action = algorithm.controller.policy(previous, Observation.of(tape))[0]
        return (algorithm.apply(action, tape)[0], action), (tape, action)

    (end, _), (tapes, actions) = jax.lax.scan(step, (tape, jnp.int32(previous)), length=steps)
    halts = actions == EOP
    return Trace(tapes, actions, jnp.cumsum(halts) - halts == 0, end)
