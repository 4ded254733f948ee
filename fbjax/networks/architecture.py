"""The settings that choose and describe a built-in network."""

import dataclasses
import logging
from collections.abc import Iterable

from fbjax.networks.config import ConfiguredNetwork, NetworkConfig
from fbjax.networks.registry import CLASSIFIER, families
from fbjax.system.settings import field_names, setting

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture(NetworkConfig):
    """Chooses a built-in network. The defaults give the paper's model of physical depth 4.

    `network` names the family, which takes the settings that are its own. Training warns of any
    other that has been set.

    The paper's Iterate(fi, fo, 3, s, n, t) is n layers of width fo, the first with stride s,
    with `stack=n` and `iterations=t`.
    """

    network: str = setting("feedback", "The model family.", choices=tuple(families(CLASSIFIER)))

    def __post_init__(self) -> None:
        super().__post_init__()
        family = families(CLASSIFIER)[self.network]
        family.check(self)
        if "zooms" not in family.SETTINGS and set(self.zooms) != {1}:
            warn_of_ignored(["zooms"], self.network)  # Training would not see them.
        zooms = self.zooms[: self.iterations] if "zooms" in family.SETTINGS else (1.0,)
        while zooms[-2:-1] == zooms[-1:]:  # So that equal networks have equal settings.
            zooms = zooms[:-1]
        object.__setattr__(self, "zooms", zooms)


def build_network(config: NetworkConfig, outputs: int, role: str = CLASSIFIER) -> ConfiguredNetwork:
    """The network, with this many classes or joints."""
    return families(role)[config.network](config, outputs)


def ignored_settings(network: str, role: str = CLASSIFIER) -> list[str]:
    """The fields of `Architecture` that mean nothing to a family. A user's own takes none."""
    taken = getattr(families(role).get(network), "SETTINGS", ())
    return [name for name in field_names(Architecture) if name not in taken]


def warn_of_ignored(names: Iterable[str], network: str) -> None:
    """Tells the user that these settings, which they gave, do nothing."""
    for name in names:
        _log.warning("Warning: %s has no effect on a %s network.", name, network)
