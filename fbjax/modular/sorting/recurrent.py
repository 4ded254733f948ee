"""The paper's sorter (Figures 5 to 7): LSTMs that read the whole tape."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from fbjax.modular.problem import LearnedController, LearnedOperator, Problem
from fbjax.modular.sorting import reference, sampling
from fbjax.modular.sorting.reference import Observation
from fbjax.modular.sorting.settings import Lessons
from fbjax.modular.sorting.tape import DIGITS, Tape, with_null
from fbjax.networks.layers.lstm import LSTMState, SequenceLSTM, zero_state

UNITS = 100
LONGEST = 50


class PointerNetwork(nn.Module):
    """Figure 5: a pointer [L] to the logits [L] of the next."""

    @nn.compact
    def __call__(self, pointer: jax.Array) -> jax.Array:
        _, outputs = SequenceLSTM(UNITS, name="lstm")(pointer[:, None])
        return nn.Dense(1, name="dense")(outputs)[:, 0]


class SwapNetwork(nn.Module):
    """Figure 6: a merged tape [L, 12] to logits [L, 11], summed over both directions."""

    @nn.compact
    def __call__(self, merged: jax.Array) -> jax.Array:
        dense = nn.Dense(DIGITS + 1, name="dense")
        _, forward = SequenceLSTM(UNITS, name="forward")(merged)
        _, backward = SequenceLSTM(UNITS, reverse=True, name="backward")(merged)
        return dense(forward) + dense(backward)


class ControllerNetwork(nn.Module):
    """Figure 7: a digestor that starts afresh on each tape, and a policy that remembers."""

    def setup(self) -> None:
        self.digestor, self.policy = SequenceLSTM(UNITS), SequenceLSTM(UNITS)
        self.dense = nn.Dense(reference.ACTIONS)

    def embed(self, merged: jax.Array) -> jax.Array:
        """The digestor's output at the last cell."""
        return self.digestor(merged)[0][0]

    def __call__(self, memory: LSTMState, embedding: jax.Array) -> tuple[LSTMState, jax.Array]:
        """The next memory, and the logits of the actions."""
        memory, outputs = self.policy(embedding[None], memory)
        return memory, self.dense(outputs[0])


def _exact(name: str) -> Callable[[Tape], Tape]:
    return lambda tape: Tape.of(*reference.OPERATORS[name](tape.read()))


def problem(lessons: Lessons) -> Problem:
    """Sorting or reversing, on `Tape`s."""
    goal = lessons.goal
    blur = functools.partial(sampling.add_noise, noise=lessons.noise, sharpness=lessons.sharpness)

    def examples(select: Callable[[Tape], Any], target: Callable[[Tape], Any]) -> Any:
        def example(key: jax.Array, length: jax.Array, room: int) -> tuple[Any, Any]:
            tape_key, noise_key = jax.random.split(key)
            tape = Tape.of(*sampling.sample_midway(tape_key, length, room, ordered=True))
            return select(blur(noise_key, tape)), target(tape)

        return example

    def pointer(name: str, reads: str, writes: str) -> LearnedOperator:
        select = operator.attrgetter(reads)
        return LearnedOperator(
            network=PointerNetwork(),
            examples=examples(select, lambda tape: jnp.roll(select(tape), 1)),
            select=select,
            update=lambda tape, pointer: tape._replace(**{writes: pointer}),
            output="bits",
            exact=_exact(name),
        )

    def end_loss(first: Tape, last: Tape) -> jax.Array:
        wanted = with_null(jax.nn.one_hot(reference.answer(goal, first.read().values), DIGITS))
        logits = jnp.log(with_null(last.digits).clip(0) + 1e-9)
        return optax.softmax_cross_entropy(logits, wanted).mean()

    # `swap` meets every pair, in order or not, to be reusable.
    swap = LearnedOperator(
        network=SwapNetwork(),
        examples=examples(Tape.merged, lambda x: with_null(_exact("swap")(x).digits).argmax(-1)),
        select=Tape.merged,
        update=lambda tape, digits: tape._replace(digits=digits[:, :DIGITS]),
        exact=_exact("swap"),
    )
    return Problem(
        operators={
            "mova": pointer("mova", "a", "a"),
            "movb": pointer("movb", "b", "b"),
            "retb": pointer("retb", "a", "b"),
            "swap": swap,
        },
        controller=LearnedController(
            network=ControllerNetwork(), digest=Tape.merged, memory=zero_state(UNITS)
        ),
        sample=lambda *draw: Tape.of(*sampling.sample_list(*draw)),
        step_limit=reference.most_steps,
        solved=lambda x, y: reference.is_answer(goal, x.read().values, y.digits.argmax(-1)),
        reference=lambda x, last: reference.next_action(goal, Observation.of(x.read()), last),
        end_loss=end_loss,
        noise=blur,
        show=lambda tape: tape.read().show(),
    )
