"""Section 4.1: the feedforward networks that feedback is compared with."""

import flax.linen as nn
import jax

from fbjax.errors import require
from fbjax.feedback.architecture import Architecture
from fbjax.feedback.ends import Head, Prediction, Stem
from fbjax.feedback.network import FeedbackNetwork, State
from fbjax.layers.batch_norm import Iteration
from fbjax.layers.conv_norm import ConvNorm
from fbjax.layers.shortcut import add_shortcut


class FeedforwardNetwork(nn.Module):
    """The paper's VGG, or with a shortcut around each pair of layers its ResNet.

    It has the interface of a `FeedbackNetwork` of one iteration.
    """

    architecture: Architecture
    classes: int

    @nn.compact
    def step(self, state: State, iteration: Iteration, train: bool) -> tuple[State, Prediction]:
        """Runs the whole network."""
        shape, options = self.architecture, self.architecture.conv_options(1)
        x = Stem(shape, name="stem")(state.source[0], 0, train)
        for depth, (width, stride) in enumerate(shape.layers):
            if depth % 2 == 0:
                pair_input = x
            x = ConvNorm(width, stride=stride, name=f"layer{depth}", **options)(x, 0, train)
            if shape.network == "resnet" and depth % 2:
                x = add_shortcut(x, pair_input, shape.strides[depth - 1] * stride)
            x = nn.relu(x)
        return state, Head(shape, self.classes, name="head")(x, 0, train)

    def __call__(
        self, images: jax.Array, train: bool = False, iterations: int | None = None
    ) -> Prediction:
        """Returns the one prediction, under a leading axis of length 1."""
        require(iterations in (None, 1), "A feedforward network has one iteration.")
        return jax.tree.map(lambda x: x[None], self.step(State((images,)), 0, train)[1])


Network = FeedbackNetwork | FeedforwardNetwork


def build_network(architecture: Architecture, classes: int) -> Network:
    """The Flax module that `architecture` describes."""
    family = FeedbackNetwork if architecture.network == "feedback" else FeedforwardNetwork
    return family(architecture, classes)
