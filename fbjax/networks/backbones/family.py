"""What a family of backbones supplies. It is one file like vit.py, and a row in the registry."""

from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

import flax.linen as nn


class BackboneConfig(Protocol):
    """A backbone's dimensions, as a `Settings` class.

    Attributes:
      KIND: The family's name in a saved model.
      CHECKPOINTS: Those that it reads, in words for a message.
      HEAD: The name of the classifier in such a checkpoint.
      CONVOLUTIONAL: As for a `StepNetwork`.
    """

    KIND: ClassVar[str]
    CHECKPOINTS: ClassVar[str]
    HEAD: ClassVar[str]
    CONVOLUTIONAL: ClassVar[bool]

    @property
    def stride(self) -> int:
        """An image's side must be a multiple of this."""

    @property
    def features(self) -> int:
        """The length of the output."""

    def build(self) -> nn.Module:
        """The network, from images [N, S, S, 3] and an `Adapter` or None to [N, features]."""

    @staticmethod
    def reads(description: Mapping[str, Any]) -> bool:
        """Whether a checkpoint with this config.json is of the family."""

    @staticmethod
    def convert(description: Mapping[str, Any], tensors: Mapping[str, Any]) -> tuple[Any, dict]:
        """A checkpoint's config, and its parameters for `build`."""
