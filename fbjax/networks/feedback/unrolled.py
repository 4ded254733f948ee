"""The feedback network as a module that runs all its iterations, for a user's own loop."""

import flax.linen as nn
import jax

from fbjax.errors import require
from fbjax.networks.architecture import Architecture
from fbjax.networks.feedback.network import FeedbackClassifier
from fbjax.networks.protocol import Prediction


class FeedbackNetwork(nn.Module):
    """Figure 2 of the paper. Its input is normalised float images [N, H, W, 3]."""

    architecture: Architecture
    classes: int

    def setup(self) -> None:
        network = self.architecture.network
        require(network == "feedback", f"A FeedbackNetwork cannot be a {network}.")
        self.steps = FeedbackClassifier(self.architecture, self.classes)
        nn.share_scope(self, self.steps)  # So that it takes a saved model's variables as they are.

    def __call__(
        self, images: jax.Array, train: bool = False, iterations: int | None = None
    ) -> Prediction:
        """Returns every iteration's prediction, stacked: by default, as many as were trained."""
        iterations = self.architecture.iterations if iterations is None else iterations
        require(iterations >= 1, f"iterations must be at least 1, not {iterations}.")
        return self.steps.unroll(images, train, range(iterations))
