"""Every built-in family of networks. A new one is a row here."""

from typing import Any

from fbjax.networks import baselines, hourglass
from fbjax.networks.feedback.network import FeedbackClassifier

CLASSIFIER, POSE = "classifier", "pose"

# What it serves as, its name in `--network` and in saved models, and its class.
FAMILIES: list[tuple[str, str, type]] = [
    (CLASSIFIER, "feedback", FeedbackClassifier),
    (CLASSIFIER, "resnet", baselines.FeedforwardClassifier),
    (CLASSIFIER, "vgg", baselines.FeedforwardClassifier),
    (POSE, "feedback", hourglass.FeedbackHourglass),
    (POSE, "resnet", hourglass.FeedforwardHourglass),
    (POSE, "vgg", hourglass.FeedforwardHourglass),
]


def families(role: str) -> dict[str, Any]:
    """The `ConfiguredNetwork`s that serve as this, by name."""
    return {name: family for its_role, name, family in FAMILIES if its_role == role}


def is_recurrent(network: str) -> bool:
    """Whether the iterations of this `--network` are known to share their weights."""
    return "iterations" in getattr(families(CLASSIFIER).get(network), "SETTINGS", ())
