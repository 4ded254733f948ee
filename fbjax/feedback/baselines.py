"""Section 4.1: the feedforward networks that feedback is compared with."""

from collections.abc import Iterator, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from fbjax.errors import require
from fbjax.feedback.architecture import Architecture, Layer
from fbjax.feedback.ends import Head, Prediction, Stem
from fbjax.feedback.module import ModuleState
from fbjax.feedback.network import FeedbackNetwork, State
from fbjax.layers.batch_norm import Iteration
from fbjax.layers.conv_norm import ConvNorm
from fbjax.layers.shortcut import add_shortcut

AUX_HEAD = "aux"  # Begins the name of every auxiliary head.


def plain_layers(
    x: jax.Array, shape: Architecture, layers: Sequence[Layer], names: Iterator[str], train: bool
) -> jax.Array:
    """C -> BN -> ReLU for each layer, in a ResNet with a shortcut around each pair.

    It declares its layers in the compact method that calls it.
    """
    for index, (width, stride) in enumerate(layers):
        if index % 2 == 0:
            pair_input = x
        x = ConvNorm(width, stride=stride, name=next(names), **shape.conv_options(1))(x, 0, train)
        if shape.network == "resnet" and index % 2:
            x = add_shortcut(x, pair_input, layers[index - 1].stride * stride)
        x = nn.relu(x)
    return x


class FeedforwardNetwork(nn.Module):
    """The paper's VGG or ResNet, with the interface of a `FeedbackNetwork`.

    An "iteration" runs the layers up to the next exit. Features too narrow for the final head
    are padded with zeros, as in the shortcuts.
    """

    architecture: Architecture
    classes: int

    @nn.compact
    def step(self, state: State, iteration: Iteration, train: bool) -> tuple[State, Prediction]:
        """Runs to the next exit. The state's structure says which, since each is other code."""
        shape, x, done = self.architecture, state.source[0], len(state.modules or ())
        start, stop = [0, *shape.virtual_depths][done : done + 2]
        if not done:
            x = Stem(shape, name="stem")(x, 0, train)
        names = (f"layer{depth}" for depth in range(start, stop))
        x = plain_layers(x, shape, shape.layers[start:stop], names, train)
        name = f"{AUX_HEAD}{stop}" if shape.aux_heads and stop in shape.exits else "head"
        padded = jnp.pad(x, [(0, 0)] * 3 + [(0, max(shape.widths) - x.shape[-1])])
        prediction = Head(shape, self.classes, name=name)(padded, done, train)
        return State((x,), (ModuleState((), ()),) * (done + 1)), prediction

    def __call__(
        self, images: jax.Array, train: bool = False, iterations: int | None = None
    ) -> Prediction:
        """Returns the prediction of every exit and of the end, stacked."""
        answers = self.architecture.answers
        require(iterations in (None, *range(1, answers + 1)), f"This network has {answers} exits.")
        state, predictions = State((images,)), []
        for index in range(iterations or answers):
            state, prediction = self.step(state, index, train)
            predictions.append(prediction)
        return jax.tree.map(lambda *each: jnp.stack(each), *predictions)


Network = FeedbackNetwork | FeedforwardNetwork


def build_network(architecture: Architecture, classes: int) -> Network:
    """The Flax module that `architecture` describes."""
    family = FeedbackNetwork if architecture.network == "feedback" else FeedforwardNetwork
    return family(architecture, classes)
