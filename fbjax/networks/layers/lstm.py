"""The ordinary LSTM, over one sequence. Batch it with `jax.vmap`.

Flax's own cell is about as fast. It keeps each gate apart and has no forget bias, so saved sorters
and their optimisers' state would need a migration that is longer than this file.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

LSTMState = tuple[jax.Array, jax.Array]


def zero_state(units: int) -> LSTMState:
    """The hidden state and the cell state before the first input."""
    return jnp.zeros(units), jnp.zeros(units)


class SequenceLSTM(nn.Module):
    """An LSTM whose input weights are applied to the whole sequence in one product."""

    units: int
    reverse: bool = False

    @nn.compact
    def __call__(
        self, xs: jax.Array, state: LSTMState | None = None
    ) -> tuple[LSTMState, jax.Array]:
        """Maps xs [L, features] to the last state and the outputs [L, units]."""
        recurrent = self.param(
            "recurrent", nn.initializers.orthogonal(), (self.units, 4 * self.units)
        )

        def step(state: LSTMState, from_input: jax.Array) -> tuple[LSTMState, jax.Array]:
            i, f, g, o = jnp.split(from_input + state[0] @ recurrent, 4)
            c = nn.sigmoid(f + 1) * state[1] + nn.sigmoid(i) * jnp.tanh(g)  # Start by remembering.
            h = nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        projected = nn.Dense(4 * self.units, name="input")(xs)
        return lax.scan(step, state or zero_state(self.units), projected, reverse=self.reverse)
