"""The settings of recurrent modules, and of the classifier that stacks them."""

import dataclasses

from fbjax.errors import require
from fbjax.networks.config import ClassifierConfig, StackedConfig
from fbjax.networks.feedback.cells import CELLS
from fbjax.settings import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecurrentConfig(StackedConfig):
    """For a family whose modules are `FeedbackModule`s."""

    iterations: int = setting(4, "Iterations to train with.", at_least=1)
    cell: str = setting("lstm", "The recurrent cell.", choices=tuple(CELLS))
    gates: str = setting(
        "paper", "A stack for each gate and path, or one shared stack.", choices=("paper", "light")
    )
    residual: bool = setting(True, "Put shortcuts in the gates; the paper's need `stack` over 2.")
    skip: int = setting(0, "Length n of the temporal skip; 0 for none.", at_least=0)
    views: bool = setting(False, "Mirror and shift the image from one iteration to the next.")
    zooms: tuple[float, ...] = setting(
        (1.0,),
        "The image's scale at each feedback iteration. The last repeats, and extras are dropped.",
        at_least=0.1,
        at_most=4,
    )
    remat: bool = setting(False, "Recompute each feedback iteration in the backward pass.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            len(self.layers) % self.stack == 0,
            f"stack={self.stack} does not divide the {len(self.layers)} layers into modules.",
        )
        for first, *rest in self.modules if self.gates == "light" else ():
            require(
                all(layer == (first.width, 1) for layer in rest),
                "With light gates, only a module's first layer may stride or change the width.",
            )
        require(self.zooms, "zooms needs at least one scale, such as 1.")
        zooms = self.zooms[: self.iterations]
        while zooms[-2:-1] == zooms[-1:]:  # So that equal networks have equal settings.
            zooms = zooms[:-1]
        object.__setattr__(self, "zooms", zooms)

    @property
    def same_input(self) -> bool:
        """Whether every iteration sees the same image, so that it need be read only once."""
        return not self.views and len(self.zooms) == 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class FeedbackConfig(RecurrentConfig, ClassifierConfig):
    """The feedback classifier. The defaults give the paper's model of physical depth 4."""

    KIND = "feedback"
