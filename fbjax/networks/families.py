"""The built-in families, by the value of `--network` that picks each."""

from collections.abc import Mapping
from typing import NamedTuple

from fbjax.networks import feedforward, hourglass
from fbjax.networks.config import ConfiguredNetwork, NetworkConfig
from fbjax.networks.feedback.config import FeedbackConfig, RecurrentConfig
from fbjax.networks.feedback.network import FeedbackClassifier


class Family(NamedTuple):
    """A class of settings, and the network that they describe."""

    config: type[NetworkConfig]
    network: type[ConfiguredNetwork]


Families = Mapping[str, Family]

CLASSIFIERS: Families = {
    "feedback": Family(FeedbackConfig, FeedbackClassifier),
    "resnet": Family(feedforward.ResNetConfig, feedforward.FeedforwardClassifier),
    "vgg": Family(feedforward.VGGConfig, feedforward.FeedforwardClassifier),
}
HOURGLASSES: Families = {
    "feedback": Family(hourglass.FeedbackHourglassConfig, hourglass.FeedbackHourglass),
    "resnet": Family(hourglass.ResNetHourglassConfig, hourglass.FeedforwardHourglass),
    "vgg": Family(hourglass.VGGHourglassConfig, hourglass.FeedforwardHourglass),
}


def is_recurrent(network: str) -> bool:
    """Whether the iterations of this `--network` are known to share their weights."""
    return network in CLASSIFIERS and issubclass(CLASSIFIERS[network].config, RecurrentConfig)
