import chex
import numpy as np
import pytest
from absl.testing import parameterized

from fbjax.networks.feedback.cells import CELLS, GateValues
from tests import plain_network

VALUES = np.random.default_rng(0).normal(size=(10, 2, 3, 3, 4)).astype(np.float32)


def inputs(cell):
    """Each gate's term from X and from H, and the memory."""
    count = cell.sigmoid_gates + 1
    x, h, memory = VALUES[:count], VALUES[4 : 4 + count], tuple(VALUES[8 : 8 + cell.memories])
    return x, h, GateValues(tuple(x[:-1] + h[:-1]), x[-1], h[-1]), memory


class TestCells(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True)
    @parameterized.parameters(*CELLS)
    def test_each_equals_its_equations(self, name):
        x, h, gates, memory = inputs(CELLS[name])
        expected = plain_network.cell(name, x, h, memory[0], memory[-1])[: len(memory)]
        np.testing.assert_allclose(
            self.variant(CELLS[name].update)(gates, memory), expected, atol=1e-5
        )


@pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)
@pytest.mark.parametrize("spoil", [lambda x: x[:1], lambda x: x.astype(np.float16)])
def test_a_memory_of_another_shape_or_type_is_refused(cell, spoil):
    *_, gates, memory = inputs(cell)
    with pytest.raises(AssertionError, match="Chex"):
        cell.update(gates, tuple(map(spoil, memory)))
