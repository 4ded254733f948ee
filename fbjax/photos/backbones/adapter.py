"""Low-rank adapters (Hu et al., 2021) for one size of image, which some saved models have."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

COLLECTION = "adapters"


class Adapter(NamedTuple):
    """Picks one set of adapters, of the several that a backbone may hold."""

    name: str
    rank: int

    def correction(self, layer: nn.Module, x: jax.Array, features: int) -> jax.Array:
        """x A B + b, to add to a layer's output. B and b start at zero, so it changes nothing."""

        def initial() -> dict[str, jax.Array]:
            shape = (x.shape[-1], self.rank)
            return {
                "down": nn.initializers.lecun_normal()(layer.make_rng("params"), shape),
                "up": jnp.zeros((self.rank, features)),
                "bias": jnp.zeros(features),
            }

        weights = layer.variable(COLLECTION, self.name, initial).value
        return x @ weights["down"] @ weights["up"] / self.rank + weights["bias"]
