"""The settings of training over a pretrained backbone."""

import dataclasses

from fbjax.classification.losses import Objective
from fbjax.data.augment import Augmentation
from fbjax.system.errors import require
from fbjax.system.settings import field_names, setting
from fbjax.training.run_settings import RunSettings

_MOST_SIZES = 6  # Early exit tries every subset of them.
_LARGEST_SIZE = 1024


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainedSettings(RunSettings):
    """How to train a classifier over a pretrained backbone. The defaults are the preset `photos`.

    The settings from `epochs` on matter only if there are adapters.
    """

    TASK = "classification"

    backbone: str = setting(
        "facebook/dinov2-small", "A pretrained model: its Hugging Face name, or its folder."
    )
    sizes: tuple[int, ...] = setting(
        (),
        "The image's side at each whole look. By default three, up to the backbone's own.",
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
    adapter_ranks: tuple[int, ...] = setting(
        (), "Teach the first iterations from the last, with adapters of these ranks.", at_least=0
    )
    epochs: float = setting(4.0, "The adapters' training, unless `steps` gives it.", at_least=1e-6)
    batch_size: int = setting(16, "Images in a step, over all devices.", at_least=1)
    learning_rate: float = setting(0.003, "Adam's peak rate.", at_least=1e-12)
    augmentation: Augmentation = Augmentation(crop_padding=16)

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
        require(not self.augmentation.cutmix, "cutmix cannot go with a backbone.")

    def ignored(self) -> list[str]:
        if any(self.adapter_ranks):
            return []
        of_steps = ("seed", "steps", "epochs", "batch_size", "learning_rate", "log_every")
        return [*of_steps, *field_names(Augmentation)]
