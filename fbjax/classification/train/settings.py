"""The settings of a classifier's training."""

import dataclasses

from fbjax.classification.losses import Objective
from fbjax.data.augment import Augmentation
from fbjax.errors import require
from fbjax.networks.architecture import Architecture, build_network
from fbjax.settings import setting
from fbjax.training.supervised import CHEAP_STAGES, SupervisedSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierSettings(SupervisedSettings):
    """How to train a classifier. The defaults are the Feedback Networks authors' recipe."""

    TASK = "classification"

    objective: Objective = Objective()
    augmentation: Augmentation = Augmentation()
    calibration_share: float = setting(
        0.05, "Share held out for calibration alone.", at_least=0, at_most=0.45
    )
    aux_only: bool = setting(False, "Freeze the `init_from` model, and train only auxiliary heads.")
    order_by: str = setting("", "A model whose confidence orders the images from easy to hard.")

    def __post_init__(self) -> None:
        super().__post_init__()
        network = build_network(self.architecture, outputs=2)
        if self.architecture != Architecture():  # Otherwise a user's network may yet replace it.
            self.objective.check(network.iterations)
        curriculum, last_only = self.objective.curriculum, self.objective.last_only
        stages = " and ".join(name for name in CHEAP_STAGES if getattr(self, name))
        require(
            not (stages and network.standalone_iterations and (curriculum or last_only)),
            f"last_only and the curriculum need every iteration. Set {stages} to 0.",
        )
        require(
            not self.aux_only or (self.init_from and network.auxiliary_heads),
            "aux_only needs init_from and aux_heads.",
        )
