"""What the commands share that train a classifier from scratch or over a pretrained backbone."""

import logging
from collections.abc import Sequence

from experiments.training_command import TrainingCommand
from fbjax.classification.overview import early_exits
from fbjax.classification.pretrained.settings import PretrainedSettings
from fbjax.classification.settings import ClassifierSettings
from fbjax.errors import require
from fbjax.report.saved_run import SavedRun
from fbjax.settings import flatten, from_flat

_log = logging.getLogger("fbjax.command")


class ClassifierCommand(TrainingCommand):
    """--backbone chooses between `ClassifierSettings` and `PretrainedSettings`."""

    def __init__(self, usage: str | None, presets: tuple[str, ...], default_preset: str):
        super().__init__(usage, ("photos", *presets), default_preset, defining_flag="widths")
        self._from_scratch = default_preset

    def settings_flags(self) -> None:
        """Defines the flags of both kinds of settings."""
        self.flag("backbone", str, "", "A pretrained model: its Hugging Face name, or its folder.")
        self.flags_for(ClassifierSettings)
        self.flags_for(PretrainedSettings, detail=True)

    def _default_for(self, arguments: Sequence[str]) -> str:
        names = {flag.lstrip("-").partition("=")[0] for flag in self.expand(arguments)}
        if "backbone" in names:
            return "photos"
        return self._from_scratch if "init_from" in names else self.default_preset

    def pretrained(self) -> PretrainedSettings | None:
        """The settings if there is a backbone. A shared flag that is not set has their default."""
        own, other = (flatten(kind()).keys() for kind in (PretrainedSettings, ClassifierSettings))
        if not self.values.backbone:
            stray = sorted(self.given & own - other - {"backbone"})
            require(not stray, f"--{''.join(stray[:1])} needs --backbone, or --preset=photos.")
            return None
        require(not self.values.init_from, "Give --init_from or --backbone, and not both.")
        present = {name: self.values[name].value for name in own if self.values[name].present}
        settings = from_flat(PretrainedSettings, flatten(PretrainedSettings()) | present)
        unused = self.given & {"image_size", *(other - own), *settings.ignored()}
        for name in sorted(unused):
            cause = "without --adapter_ranks" if name in own else "with a backbone"
            _log.warning("Warning: --%s has no effect %s.", name, cause)
        return settings

    def show_tables(self, run: SavedRun) -> None:
        super().show_tables(run)
        if (table := early_exits(run)).rows:
            print(table.text())
