"""Section 4.1: the ResNet and VGG that feedback is compared with."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from fbjax.networks.config import ConfiguredNetwork, Layer, NetworkConfig
from fbjax.networks.image_network import Prediction
from fbjax.networks.layers.batch_norm import Iteration
from fbjax.networks.layers.conv_norm import ConvNorm
from fbjax.networks.layers.shortcut import add_shortcut
from fbjax.networks.stem_and_head import Head, Stem
from fbjax.system.errors import require


def feedforward_layers(
    x: jax.Array, config: NetworkConfig, layers: Sequence[Layer], first: int, train: bool
) -> jax.Array:
    """C -> BN -> ReLU for each layer, with a shortcut around each pair in a ResNet.

    The layers are numbered from `first`, in the compact method that calls this.
    """
    for index, (width, stride) in enumerate(layers):
        if index % 2 == 0:
            pair_input = x
        name = f"layer{first + index}"
        x = ConvNorm(width, stride=stride, name=name, **config.conv_options(1))(x, 0, train)
        if config.network == "resnet" and index % 2:
            x = add_shortcut(x, pair_input, layers[index - 1].stride * stride)
        x = nn.relu(x)
    return x


class FeedforwardClassifier(ConfiguredNetwork):
    """A ResNet or VGG. A step runs the layers up to the next exit, and the carry is their output.

    Features too narrow for the final head are padded with zeros, as in the shortcuts.
    """

    SETTINGS = (*ConfiguredNetwork.SETTINGS, "head_width", "exits", "aux_heads")

    @staticmethod
    def check(config: NetworkConfig) -> None:
        require(config.exits or not config.aux_heads, "aux_heads needs exits to put them at.")
        depths = [*config.exits, len(config.layers)]
        require(depths == sorted(set(depths)), f"exits must rise, to below {depths[-1]}.")
        require(
            config.network != "resnet" or all(depth % 2 == 0 for depth in config.exits),
            "A ResNet's exits must be even, to fall between its shortcuts.",
        )

    @property
    def iterations(self) -> int:
        return len(self.config.exits) + 1

    @property
    def has_state(self) -> bool:
        return False

    @property
    def auxiliary_heads(self) -> tuple[str, ...]:
        return tuple(f"aux{depth}" for depth in self.config.exits if self.config.aux_heads)

    @property
    def depths(self) -> dict[str, list[int]]:
        depths = [*self.config.exits, len(self.config.layers)]
        return {"virtual_depth": depths, "graph_depth": depths}

    @nn.compact
    def step(
        self, carry: jax.Array | None, images: jax.Array, iteration: Iteration, train: bool
    ) -> tuple[jax.Array, Prediction]:
        config, index = self.config, int(iteration)
        start, stop = [0, *config.exits, len(config.layers)][index : index + 2]
        x = Stem(config, name="stem")(images, 0, train) if carry is None else carry
        x = feedforward_layers(x, config, config.layers[start:stop], start, train)
        name = dict(enumerate(self.auxiliary_heads)).get(index, "head")
        padded = jnp.pad(x, [(0, 0)] * 3 + [(0, max(config.widths) - x.shape[-1])])
        return x, Head(config, self.outputs, self.iterations, name=name)(padded, index, train)
