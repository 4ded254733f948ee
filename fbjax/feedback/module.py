"""Sections 3.1 to 3.3: one recurrent module of the stack."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from fbjax.feedback.architecture import Architecture, Layer
from fbjax.feedback.cells import CELLS, Memory
from fbjax.feedback.gates import GATES, Reading
from fbjax.layers.batch_norm import Iteration
from fbjax.layers.resize import Resize


class ModuleState(NamedTuple):
    """What a module keeps between iterations, in float32.

    Attributes:
      memory: The cell's memory, H(t - 1) first.
      older: H(t - 2) back to H(t - n), for a temporal skip of length n.
    """

    memory: Memory
    older: tuple[jax.Array, ...]


class FeedbackModule(nn.Module):
    """Gates, a cell and the temporal skip. The attributes are those of `Gates`."""

    architecture: Architecture
    layers: tuple[Layer, ...]
    input_runs: int

    def setup(self) -> None:
        self.gates = GATES[self.architecture.gates](self.architecture, self.layers, self.input_runs)
        self.resize = Resize()

    def read(self, x: jax.Array, iteration: Iteration, train: bool) -> Reading:
        """The part of an iteration's work that depends on the input X alone."""
        return self.gates.read_input(x, iteration, train)

    def __call__(
        self, state: ModuleState | None, reading: Reading, iteration: Iteration, train: bool
    ) -> tuple[ModuleState, jax.Array]:
        """Returns the next state and the output: H(t), plus H(t - n) with a temporal skip.

        `state` is None at the first iteration. H is zero then, and its path adds nothing.
        """
        cell, skip = CELLS[self.architecture.cell], self.architecture.skip
        if state is None:
            zero = jnp.zeros(reading[0].shape, jnp.float32)
            state = ModuleState((zero,) * cell.memories, (zero,) * max(skip - 1, 0))
            hidden = tuple(map(jnp.zeros_like, reading))
        else:
            # The maps change size with the zoom.
            state = jax.tree.map(lambda kept: self.resize(kept, *reading[0].shape[1:3]), state)
            hidden = self.gates.read_hidden(state.memory[0], iteration - 1, train)
        values = self.gates.combine(reading, hidden, iteration, train)
        memory = cell.update(jax.tree.map(lambda x: x.astype(jnp.float32), values), state.memory)
        past = (state.memory[0], *state.older)
        return ModuleState(memory, past[:-1]), memory[0] + past[-1] if skip else memory[0]
