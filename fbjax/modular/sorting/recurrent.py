"""The paper's sorter (Figures 5 to 7): LSTMs that read the whole tape."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from fbjax.layers.lstm import LSTMState, SequenceLSTM, zero_state
from fbjax.modular.agent import Controller
from fbjax.modular.sorting import reference
from fbjax.modular.sorting.learned import LearnedOperator
from fbjax.modular.sorting.tape import DIGITS, Tape, with_null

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

    def digest(self, tape: Tape) -> jax.Array:
        """The digestor's output at the last cell."""
        return self.digestor(tape.merged())[0][0]

    def decide(self, memory: LSTMState, embeddings: jax.Array) -> tuple[LSTMState, jax.Array]:
        """Maps the embeddings of successive tapes [steps, units] to logits [steps, actions]."""
        memory, outputs = self.policy(embeddings, memory)
        return memory, self.dense(outputs)

    def __call__(self, tape: Tape) -> jax.Array:
        """The logits of a first step."""
        return self.decide(zero_state(UNITS), self.digest(tape)[None])[1][0]


CONTROLLER = ControllerNetwork()


def follow(params: Any, memory: LSTMState, tapes: Tape) -> tuple[LSTMState, jax.Array]:
    """The controller's memory and logits along tapes that are known beforehand."""
    apply = functools.partial(CONTROLLER.apply, {"params": params})
    embeddings = jax.vmap(functools.partial(apply, method="digest"))(tapes)
    return apply(memory, embeddings, method="decide")  # type: ignore[return-value]


def controller(params: Any) -> Controller:
    """The controller that these weights give."""
    apply: Any = functools.partial(CONTROLLER.apply, {"params": params})

    def policy(memory: LSTMState, embedding: jax.Array) -> tuple[LSTMState, jax.Array]:
        memory, logits = apply(memory, embedding[None], method="decide")
        return memory, logits[0]

    return Controller(policy, functools.partial(apply, method="digest"), zero_state(UNITS))


def _pointer_operator(reads: str, writes: str) -> LearnedOperator:
    return LearnedOperator(
        select=lambda tape: getattr(tape, reads),
        network=PointerNetwork(),
        update=lambda tape, pointer: tape._replace(**{writes: pointer}),
        target=lambda tape: jnp.roll(getattr(tape, reads), 1),
        categorical=False,
    )


OPERATORS = {
    "mova": _pointer_operator("a", "a"),
    "movb": _pointer_operator("b", "b"),
    "retb": _pointer_operator("a", "b"),
    "swap": LearnedOperator(
        select=Tape.merged,
        network=SwapNetwork(),
        update=lambda tape, digits: tape._replace(digits=digits[:, :DIGITS]),
        target=lambda tape: with_null(reference.OPERATORS["swap"](tape).digits),
        categorical=True,
    ),
}
