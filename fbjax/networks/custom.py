"""A user's own Flax module as a classifier, checked for what early exit needs."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from fbjax.networks import own_network
from fbjax.networks.architecture import build_network
from fbjax.networks.feedback.unrolled import FeedbackNetwork
from fbjax.networks.image_network import ImageNetwork, Prediction
from fbjax.networks.layers.batch_norm import Iteration
from fbjax.networks.protocol import Carry
from fbjax.system.errors import require

KIND = own_network.KIND


def from_module(module: Any, outputs: int) -> ImageNetwork:
    """Checks what was passed as `network=`. A plain `FeedbackNetwork` becomes the built-in one."""
    if type(module) is FeedbackNetwork:
        require(module.classes == outputs, f"The network needs classes={outputs}.")
        if module.cell is None and not module.per_pixel:
            return build_network(module.architecture, outputs)
        module = module.steps()
    own_network.check_protocol(module)
    return CustomNetwork(module, outputs)


class CustomNetwork(ImageNetwork):
    """Adds no variables and no level to their names. Its logits stand in for features."""

    wrapped_network: nn.Module  # Its name is taken in the shared scope, so it must be rare.
    outputs: int

    def setup(self) -> None:
        nn.share_scope(self, self.wrapped_network)

    @property
    def iterations(self) -> int:
        return int(self.wrapped_network.iterations)  # type: ignore[attr-defined]

    @property
    def description(self) -> dict[str, Any]:
        return {"kind": KIND, "iterations": self.iterations}

    def step(
        self, carry: Carry, images: jax.Array, iteration: Iteration, train: bool
    ) -> tuple[Carry, Prediction]:
        count = len(images)
        result = self.wrapped_network(carry, images, iteration, train)  # type: ignore[operator]
        require(
            isinstance(result, tuple) and len(result) == 2 and hasattr(result[1], "shape"),
            "The network must return a pair: the carry, then an array of logits.",
        )
        carry, logits = result
        require(
            logits.shape == (count, self.outputs),
            f"At iteration {iteration}, the network gives logits of shape {list(logits.shape)}. "
            f"For {count} of the images and {self.outputs} classes, they must be "
            f"{[count, self.outputs]}.",
        )
        for path, leaf in jax.tree.leaves_with_path(carry):
            require(
                jnp.shape(leaf)[:1] == (count,),
                f"At iteration {iteration}, carry{jax.tree_util.keystr(path)} has shape "
                f"{list(jnp.shape(leaf))} for a batch of {count}. Its first axis must be the "
                "batch, so that images can stop early.",
            )
        logits = logits.astype(jnp.float32)
        return carry, Prediction(logits, logits)
