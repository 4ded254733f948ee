import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fbjax.networks.layers.attention import attention

QUERY, KEY, VALUE = 3 * np.random.default_rng(0).standard_normal((3, 2, 7, 3, 8), np.float32)


def plain(query, key, value):
    weights = np.exp(np.einsum("nqhd,nkhd->nhqk", query, key, dtype=np.float64) / np.sqrt(8))
    return np.einsum("nhqk,nkhd->nqhd", weights / weights.sum(-1, keepdims=True), value)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-4), (jnp.bfloat16, 0.3)])
def test_each_form_equals_the_equation(monkeypatch, backend, dtype, tolerance):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    found = attention(*(jnp.asarray(x, dtype) for x in (QUERY, KEY, VALUE)))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, plain(QUERY, KEY, VALUE), atol=tolerance)


def test_the_gradients_are_those_of_jax():
    def gradients(function):
        return jax.grad(lambda x: jnp.sin(function(*x)).sum())((QUERY, KEY, VALUE))

    expected = gradients(jax.nn.dot_product_attention)
    np.testing.assert_allclose(gradients(attention), expected, atol=1e-3)
