"""Attention and matrix products, in the type of their weights and with sums in float32."""

import jax
import jax.numpy as jnp


def product(x: jax.Array, weights: jax.Array) -> jax.Array:
    """x @ weights, with x rounded to the weights' type."""
    return jnp.matmul(x.astype(weights.dtype), weights, preferred_element_type=jnp.float32)


def _on_cpu(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """The softmax divides the small output, and not the large matrix of weights."""
    query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))
    scores = product(query * query.shape[-1] ** -0.5, key.swapaxes(-1, -2))
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    return (product(weights, value) / weights.sum(-1, keepdims=True)).swapaxes(1, 2)


def attention(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """softmax(Q K' / sqrt(d)) V. Each array is [N, tokens, heads, d], and the result float32."""
    if jax.default_backend() == "cpu":
        return _on_cpu(query, key, value)
    return jax.nn.dot_product_attention(query, key, value).astype(jnp.float32)
