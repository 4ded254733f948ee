"""An operator whose function is a network."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax

from fbjax.modular.agent import Operator
from fbjax.modular.sorting.tape import Tape


class LearnedOperator(NamedTuple):
    """The selective parts, which are written by hand, around a network, which is trained.

    Attributes:
      network: Maps the selected input to logits.
      target: The right output for a tape.
      categorical: Whether the logits' last axis is a choice of one, or independent bits.
    """

    select: Callable[[Tape], jax.Array]
    network: nn.Module
    update: Callable[[Tape, jax.Array], Tape]
    target: Callable[[Tape], jax.Array]
    categorical: bool

    def logits(self, params: Any, selected: jax.Array) -> Any:
        """Runs the network."""
        return self.network.apply({"params": params}, selected)

    def activate(self, logits: jax.Array) -> jax.Array:
        """The output, from 0 to 1."""
        return nn.softmax(logits) if self.categorical else nn.sigmoid(logits)

    def bind(self, params: Any) -> Operator:
        """The operator that these weights give."""
        return Operator(lambda x: self.activate(self.logits(params, x)), self.select, self.update)
