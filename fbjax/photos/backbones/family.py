"""What a family of backbones supplies.

It is one file like vit.py, and a row in the registry. With a function in graphs/backbones.py too,
it runs in OpenVINO and in int8.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

import flax.linen as nn
import jax


class Embedding(NamedTuple):
    """What a backbone makes of images.

    Attributes:
      features: [N, features].
      cells: [N, H, W, channels], the last feature map.
      attention: [N, H, W], how much each cell counts in the features. It sums to at most 1.
    """

    features: jax.Array
    cells: jax.Array
    attention: jax.Array


class BackboneConfig(Protocol):
    """A backbone's dimensions, as a `Settings` class.

    Attributes:
      KIND: The family's name in a saved model.
      CHECKPOINTS: Those that it reads, in words for a message.
      HEAD: The name of the classifier in such a checkpoint.
      CONVOLUTIONAL: As for a `ImageNetwork`.
      CELL_SHIFT: How far, in cells, each cell's centre lies before the middle of its patch.
    """

    KIND: ClassVar[str]
    CHECKPOINTS: ClassVar[str]
    HEAD: ClassVar[str]
    CONVOLUTIONAL: ClassVar[bool]
    CELL_SHIFT: ClassVar[float]

    @property
    def stride(self) -> int:
        """An image's side must be a multiple of this."""

    @property
    def features(self) -> int:
        """The length of the features."""

    @property
    def channels(self) -> int:
        """The length of each cell."""

    def build(self) -> nn.Module:
        """The network, from images [N, S, S, 3] and an `Adapter` or None to an `Embedding`."""

    @staticmethod
    def reads(description: Mapping[str, Any]) -> bool:
        """Whether a checkpoint with this config.json is of the family."""

    @staticmethod
    def convert(description: Mapping[str, Any], tensors: Mapping[str, Any]) -> tuple[Any, dict]:
        """A checkpoint's config, and its parameters for `build`."""
