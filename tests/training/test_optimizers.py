import jax
import numpy as np
import pytest

import fbjax
from fbjax.training.optimizers import build_optimizer

# A weight's shape, and the shape of the matrix that Muon sees in it, if it is Muon's.
WEIGHTS = {
    ("conv", "kernel"): ((3, 3, 2, 6), (18, 6)),
    ("hidden", "kernel"): ((12, 5), (12, 5)),
    ("query", "kernel"): ((16, 2, 3), (16, 6)),
    ("out", "kernel"): ((2, 8, 5), (16, 5)),
    ("head", "kernel"): ((12, 4), None),
    ("place", "embedding"): ((1, 3, 3, 6), None),
    ("conv", "bias"): ((6,), None),
}


@pytest.mark.parametrize(("path", "shapes"), WEIGHTS.items(), ids=str)
def test_muon_takes_the_hidden_kernels_as_matrices_and_adam_the_rest(path, shapes):
    (layer, name), (shape, matrix) = path, shapes
    gradient = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    optimizer = build_optimizer(fbjax.Optimization(optimizer="muon"), steps=100, outputs=4)
    grads, params = ({layer: {name: x}} for x in (gradient, 0 * gradient))
    update = jax.jit(optimizer.update)(grads, optimizer.init(params), params)[0][layer][name]
    if matrix is None:
        np.testing.assert_allclose(update, -0.01 * np.sign(gradient), rtol=1e-3)
    else:  # Orthogonalising keeps the singular vectors, and evens out the values.
        u, _, vt = np.linalg.svd(gradient.reshape(matrix), full_matrices=False)
        core = -u.T @ np.reshape(update, matrix) @ vt.T
        np.testing.assert_allclose(core, np.diag(np.diag(core)), atol=1e-5)
        assert np.diag(core).min() > 0.05


def test_adamw_decays_the_kernels_alone():
    settings = fbjax.Optimization(optimizer="adamw", learning_rate=0.1, weight_decay=0.5)
    optimizer = build_optimizer(settings, 100, 3)
    params = {"kernel": np.full((2, 3), 2.0), "bias": np.full(3, 2.0)}
    updates, _ = optimizer.update(params, optimizer.init(params), params)
    np.testing.assert_allclose(updates["kernel"], -0.1 * (1 + 0.5 * 2), 1e-4)
    np.testing.assert_allclose(updates["bias"], -0.1, 1e-4)
