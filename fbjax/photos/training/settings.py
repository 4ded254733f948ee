"""The settings of training over a pretrained backbone."""

import dataclasses
from pathlib import Path

from fbjax.classification.losses import Objective
from fbjax.photos.backbones.hub import MOBILENET
from fbjax.system.errors import require
from fbjax.system.settings import setting
from fbjax.training.run_settings import RunSettings

_MOST_SIZES = 6  # Early exit tries every subset of them.
_LARGEST_SIZE = 1024


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainedSettings(RunSettings):
    """How to train a classifier over a backbone. The defaults are the preset `photos`."""

    TASK = "classification"

    backbone: str = setting(
        "facebook/dinov2-small", "A pretrained model: its Hugging Face name, or its folder."
    )
    first_backbone: str | None = setting(
        None, "A small model for the first look, or '' for none. By default MobileNetV3."
    )
    sizes: tuple[int, ...] = setting(
        (),
        "The image's side at each whole look of the backbone. By default, training chooses.",
        at_least=1,
        at_most=_LARGEST_SIZE,
    )
    whole_frame: bool = setting(
        True, "See all of each photo, and look closer if that helps. Otherwise see its centre."
    )
    head_penalty: float = setting(10.0, "The L2 penalty on the heads.", at_least=1e-6)
    objective: Objective = Objective()
    calibration_share: float = setting(
        0.0, "Share held out for calibration alone; 0 to cross-validate.", at_least=0, at_most=0.45
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.backbone, "backbone needs a model's name or folder.")
        require(
            list(self.sizes) == sorted(set(self.sizes)) and len(self.sizes) <= _MOST_SIZES,
            f"sizes must rise, and be at most {_MOST_SIZES} in number, not {list(self.sizes)}.",
        )
        require(
            not self.objective.last_only,
            "Each size has a head of its own, which last_only would leave untrained.",
        )
        require(
            self.objective.discount == 1,
            "Each size has a head of its own, so discount has nothing to weigh.",
        )

    def first_checkpoint(self) -> str:
        """That of the first look, or '' for none.

        By default there is none where the settings spell out the looks, nor for a backbone in a
        folder, whose user may have no hub in reach.
        """
        if self.first_backbone is not None:
            return self.first_backbone
        spelled_out = self.sizes or self.objective.curriculum
        is_folder = Path(self.backbone).expanduser().is_dir()
        return "" if spelled_out or is_folder or self.backbone == MOBILENET else MOBILENET

    def ignored(self) -> list[str]:
        return ["seed", "steps", "log_every"]
