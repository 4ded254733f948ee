import jax
import numpy as np

import fbjax
from fbjax.modular import losses
from fbjax.modular.sorting import recurrent
from fbjax.modular.sorting.settings import MODULES


def test_the_monolithic_gradient_reaches_every_module():
    def gradients(key):
        problem = recurrent.problem(fbjax.Lessons())
        params = {name: problem.initial_params(name, key) for name in MODULES}
        loss = jax.grad(losses.monolithic_loss, argnums=1, has_aux=True)
        return loss(problem, params, key, np.full(4, 3), 3)[0]

    for name, leaves in jax.jit(gradients)(jax.random.key(0)).items():
        assert all(0 < abs(leaf).max() < np.inf for leaf in jax.tree.leaves(leaves)), name
