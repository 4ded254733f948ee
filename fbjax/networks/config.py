"""The settings that all of the paper's networks share: a stem, then layers in stages."""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

from fbjax.errors import require
from fbjax.networks.protocol import StepNetwork
from fbjax.settings import Settings, setting


class Layer(NamedTuple):
    """One physical layer: a 3x3 convolution and its batch norm."""

    width: int
    stride: int = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkConfig(Settings):
    """The base of each family's settings.

    Attributes:
      KIND: The family's name in a saved model.
    """

    KIND: ClassVar[str]

    stem_widths: tuple[int, ...] = setting((16,), "Channels of each stem layer.", at_least=1)
    stem_strides: tuple[int, ...] = setting((1,), "Stride of each stem layer.", choices=(1, 2))
    first_kernel: int = setting(3, "Kernel size of the stem's first layer.", at_least=1, at_most=9)
    widths: tuple[int, ...] = setting((32, 32, 64, 64), "Channels of each layer.", at_least=1)
    strides: tuple[int, ...] = setting((2, 1, 2, 1), "Stride of each layer.", choices=(1, 2))
    depth: int = setting(
        0, "Layers to share among the widths, as stages; 0 for one layer each.", at_least=0
    )
    precision: str = setting("float32", "The type to compute in.", choices=("float32", "bfloat16"))
    convolution: str = setting(
        "fast",
        "Tuned for CPUs, or plain JAX throughout, which also supports jax.jvp.",
        choices=("fast", "plain"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for prefix in ("stem_", ""):
            widths, strides = getattr(self, prefix + "widths"), getattr(self, prefix + "strides")
            require(
                len(widths) == len(strides) > 0,
                f"{prefix}widths and {prefix}strides need one entry for each layer, "
                f"but have {len(widths)} and {len(strides)}.",
            )
        require(
            not 0 < self.depth < len(self.widths),
            f"depth={self.depth} is less than the {len(self.widths)} stages in widths.",
        )

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The layers after the stem. Their count is the physical depth."""
        stages = len(self.widths)
        each, extra = divmod(self.depth or stages, stages)  # The last stages take the extra ones.
        return tuple(
            Layer(width, 1 if index else self.strides[stage])
            for stage, width in enumerate(self.widths)
            for index in range(each + (stage >= stages - extra))
        )

    def conv_options(self, runs: int) -> dict[str, Any]:
        """Arguments for a `ConvNorm` that runs at this many iterations."""
        fast = self.convolution == "fast"
        return {"iterations": max(runs, 1), "dtype": self.precision, "fast": fast}


@dataclasses.dataclass(frozen=True, kw_only=True)
class StackedConfig(NetworkConfig):
    """For a family whose layers form modules."""

    stack: int = setting(2, "Layers in each module: the paper's Stack-i.", at_least=1)

    @property
    def modules(self) -> list[tuple[Layer, ...]]:
        """The layers, grouped into modules."""
        return [self.layers[i : i + self.stack] for i in range(0, len(self.layers), self.stack)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierConfig(NetworkConfig):
    """For a family that ends in a `Head`."""

    head_width: int = setting(0, "Channels of a 1x1 layer before pooling; 0 for none.", at_least=0)


class ConfiguredNetwork(StepNetwork):
    """A network that its settings describe, so that a saved model can rebuild it.

    Attributes:
      outputs: The last axis of the logits: classes, or joints.
    """

    config: NetworkConfig
    outputs: int

    @property
    def identity(self) -> str:
        return repr((type(self), self.config, self.outputs))

    def with_precision(self, precision: str) -> Self:
        return self.clone(config=dataclasses.replace(self.config, precision=precision))

    def for_export(self) -> Self:
        config = dataclasses.replace(self.config, precision="float32", convolution="plain")
        return self.clone(config=config)
