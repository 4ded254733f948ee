"""The settings that every task has."""

import dataclasses
from typing import ClassVar

from fbjax.system.settings import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    """A run's seed, length and pace of saving. `TASK` names its row in fbjax/api/reports.py."""

    TASK: ClassVar[str]

    seed: int = setting(0, "Seeds the weights and the batches.", at_least=0, at_most=2**31 - 1)
    steps: int = setting(
        0, "The run's length; 0 for `epochs`, or until an agent converges.", at_least=0
    )
    checkpoint_every: int = setting(200, "Steps between checkpoints.", at_least=1)
    log_every: int = setting(200, "Steps between validations.", at_least=1)
    # A command records here the preset that the settings came from. It has no effect.
    preset: str = dataclasses.field(default="", compare=False, repr=False)

    def ignored(self) -> list[str]:
        """The settings that have no effect, given the others."""
        return []
