import jax
import numpy as np
import pytest

import fbjax
from fbjax.modular import losses
from fbjax.modular.sorting import recurrent
from fbjax.modular.sorting.settings import MODULES
from fbjax.modular.trainer import watch_loss
from fbjax.training.checkpoints import Progress


def test_the_monolithic_gradient_reaches_every_module():
    def gradients(key):
        problem = recurrent.problem(fbjax.Lessons())
        params = {name: problem.initial_params(name, key) for name in MODULES}
        loss = jax.grad(losses.monolithic_loss, argnums=1, has_aux=True)
        return loss(problem, params, key, np.full(4, 3), 3)[0]

    for name, leaves in jax.jit(gradients)(jax.random.key(0)).items():
        assert all(0 < abs(leaf).max() < np.inf for leaf in jax.tree.leaves(leaves)), name


@pytest.mark.parametrize(("last_record", "end"), [(100, 2100), (6000, 12000)])
def test_a_monolithic_run_waits_longer_for_a_lower_loss_as_it_goes_on(last_record, end):
    progress = Progress()
    while "outcome" not in progress.notes:
        progress.step += 100
        progress.window = [{"loss": 1 / min(progress.step, last_record)}]
        watch_loss(progress)
    assert (progress.notes["outcome"], progress.step) == ("stalled", end)
