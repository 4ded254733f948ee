"""How like the training images an image is, judged by a backbone's features."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

COLLECTION = "known"
RATES = np.geomspace(1e-4, 1, 33, dtype=np.float32)


class ReferenceFeatures(NamedTuple):
    """What one iteration keeps of the training images.

    Attributes:
      means, examples: Unit features [n, features], of each class and of some of the images.
      quantiles: The `likeness` under which lie each of the `RATES` of new images of these classes.
    """

    means: Any
    examples: Any
    quantiles: Any


def likeness(to_means: Any, to_examples: Any) -> Any:
    """[N], from cosines [N, n]. A mean suits a class of one kind, and an example one of several."""
    return to_means.max(-1) + to_examples.max(-1)


def familiarity(features: jax.Array, known: ReferenceFeatures) -> jax.Array:
    """[N], the share of the images of known classes that have a lower likeness than each."""
    unit = features * jax.lax.rsqrt(jnp.square(features).sum(-1, keepdims=True) + 1e-12)
    cosines = (jnp.matmul(unit, x.astype(jnp.float32).T, precision="highest") for x in known[:2])
    # Linear interpolation. `jnp.interp` searches in a loop, which ONNX would have to run too.
    passed = (likeness(*cosines)[:, None] - known.quantiles[:-1]) / jnp.diff(known.quantiles)
    return (passed.clip(0, 1) * np.diff(RATES)).sum(-1) + RATES[0] * (passed[:, 0] > 0)
