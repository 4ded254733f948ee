"""A learned operator that moves a pointer one cell right. Sorting and addition share it."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fbjax.modular.agent import Representation
from fbjax.modular.problem import LearnedOperator, Sampler

_UNITS = 64
# The pointer's bits on its own cell and the two beside it, and whether its cell is the last.
_INPUTS = np.array([[0, 1, 0, 0], [0, 1, 0, 1]], np.float32)
_TARGETS = np.array([[0, 0, 1], [0, 1, 0]], np.float32)


class Perceptron(nn.Module):
    """One hidden layer, from any small array to logits of the given shape."""

    shape: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        hidden = nn.relu(nn.Dense(_UNITS, name="hidden")(x.ravel()))
        return nn.Dense(int(np.prod(self.shape)), name="output")(hidden).reshape(self.shape)


def pointer_operator(
    is_last: Callable[[Representation], jax.Array],
    shift: Callable[[Representation, jax.Array], Representation],
    sample: Sampler,
) -> LearnedOperator:
    """`shift` moves the pointer by -1, 0 or 1. `sample` draws it anywhere, for the examples."""

    def example(representation: Representation) -> Any:
        last = is_last(representation)
        return tuple(jnp.where(last, rows[1], rows[0]) for rows in (_INPUTS, _TARGETS))

    return LearnedOperator(
        network=Perceptron((3,)),
        examples=lambda *draw: example(sample(*draw)),
        select=lambda representation: example(representation)[0],
        update=lambda representation, bits: shift(representation, bits.argmax() - 1),
        output="bits",
        cases=(_INPUTS, _TARGETS),
        exact=lambda representation: shift(representation, 1 - is_last(representation)),
    )
