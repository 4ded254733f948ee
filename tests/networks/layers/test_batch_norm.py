import chex
import jax
import jax.numpy as jnp
import numpy as np

from fbjax.networks.layers.batch_norm import IterationBatchNorm, normalize_batch

X = np.random.default_rng(0).normal(2, 3, (6, 3, 5, 4)).astype(np.float32)


def test_written_gradient_equals_autodiff_of_the_formula():
    def plain(x, scale, offset):
        return (x - x.mean((0, 1, 2))) * (x.var((0, 1, 2)) + 1e-5) ** -0.5 * scale + offset

    inputs, dy = (X, X[0, 0, 0], X[0, 0, 1]), np.cos(X)
    y, backward = jax.vjp(lambda *inputs: normalize_batch(*inputs)[0], *inputs)
    expected, plain_backward = jax.vjp(plain, *inputs)
    chex.assert_trees_all_close((y, backward(dy)), (expected, plain_backward(dy)), atol=1e-4)


def test_each_iteration_has_its_own_statistics_and_later_ones_reuse_the_last():
    norm = IterationBatchNorm(iterations=2)
    variables = norm.init(jax.random.key(0), X, 0, True)
    _, new = norm.apply(variables, X, 1, True, mutable="batch_stats")
    mean, variance = 0.1 * X.mean((0, 1, 2)), 0.9 + 0.1 * X.var((0, 1, 2))
    np.testing.assert_allclose(new["batch_stats"]["mean"], [0 * mean, mean], atol=1e-5)
    for iteration, expected in (
        (0, X),
        (1, (X - mean) / variance**0.5),
        (7, (X - mean) / variance**0.5),
    ):
        np.testing.assert_allclose(
            norm.apply(variables | new, X, iteration, False), expected, atol=1e-3
        )


def test_no_iteration_reads_the_last_row_by_counting_backwards():
    layer, x = IterationBatchNorm(2), jnp.zeros((1, 1))
    variables = dict(layer.init(jax.random.key(0), x, 0, False))
    variables["batch_stats"] = {"mean": jnp.array([[1.0], [9.0]]), "variance": jnp.ones((2, 1))}
    found = [layer.apply(variables, x, t, False).item() for t in (-1, 0, 1, 2)]
    np.testing.assert_allclose(found, [-1, -1, -9, -9], 1e-4)
