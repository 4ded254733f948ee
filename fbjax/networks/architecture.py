"""Every family's settings side by side, as users and flags give them."""

import dataclasses
import logging
from collections.abc import Iterable

from fbjax.errors import require
from fbjax.networks.config import ClassifierConfig, NetworkConfig
from fbjax.networks.families import CLASSIFIERS, Families
from fbjax.networks.feedback.config import FeedbackConfig
from fbjax.networks.feedforward import VGGConfig
from fbjax.settings import Settings, field_names, setting, setting_of

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture(Settings):
    """Chooses a built-in network. The defaults give the paper's model of physical depth 4.

    `network` names the family, which takes the settings that are its own. Training warns of any
    other that has been set.

    The paper's Iterate(fi, fo, 3, s, n, t) is n layers of width fo, the first with stride s,
    with `stack=n` and `iterations=t`.
    """

    network: str = setting("feedback", "The model family.", choices=tuple(CLASSIFIERS))

    stem_widths: tuple[int, ...] = setting_of(NetworkConfig, "stem_widths")
    stem_strides: tuple[int, ...] = setting_of(NetworkConfig, "stem_strides")
    first_kernel: int = setting_of(NetworkConfig, "first_kernel")
    widths: tuple[int, ...] = setting_of(NetworkConfig, "widths")
    strides: tuple[int, ...] = setting_of(NetworkConfig, "strides")
    depth: int = setting_of(NetworkConfig, "depth")
    precision: str = setting_of(NetworkConfig, "precision")
    convolution: str = setting_of(NetworkConfig, "convolution")
    head_width: int = setting_of(ClassifierConfig, "head_width")

    stack: int = setting_of(FeedbackConfig, "stack")
    iterations: int = setting_of(FeedbackConfig, "iterations")
    cell: str = setting_of(FeedbackConfig, "cell")
    gates: str = setting_of(FeedbackConfig, "gates")
    residual: bool = setting_of(FeedbackConfig, "residual")
    skip: int = setting_of(FeedbackConfig, "skip")
    views: bool = setting_of(FeedbackConfig, "views")
    zooms: tuple[float, ...] = setting_of(FeedbackConfig, "zooms")
    remat: bool = setting_of(FeedbackConfig, "remat")

    exits: tuple[int, ...] = setting_of(VGGConfig, "exits")
    aux_heads: bool = setting_of(VGGConfig, "aux_heads")

    def __post_init__(self) -> None:
        super().__post_init__()
        config = vars(family_config(self))  # The family checks its own settings.
        require(
            "exits" in config or not self.exits,
            "exits are for a ResNet or VGG. Feedback predicts every iteration.",
        )
        if "zooms" not in config and set(self.zooms) != {1}:
            warn_of_ignored(["zooms"], self.network)  # Training would not see them.
        object.__setattr__(self, "zooms", config.get("zooms", (1.0,)))


def family_config(architecture: Architecture, families: Families = CLASSIFIERS) -> NetworkConfig:
    """The settings that the chosen family takes."""
    config = families[architecture.network].config
    return config(**{name: getattr(architecture, name) for name in field_names(config)})


def ignored_settings(network: str, families: Families = CLASSIFIERS) -> list[str]:
    """The fields of `Architecture` that mean nothing to this `--network`."""
    taken = ("network", *field_names(families[network].config))
    return [name for name in field_names(Architecture) if name not in taken]


def warn_of_ignored(names: Iterable[str], network: str) -> None:
    """Tells the user that these settings, which they gave, do nothing."""
    for name in names:
        _log.warning("Warning: %s has no effect on a %s network.", name, network)
