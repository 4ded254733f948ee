"""The settings that describe a classification network."""

import dataclasses
from typing import Any, NamedTuple

from fbjax.errors import require
from fbjax.settings import Settings, setting


class Layer(NamedTuple):
    """One physical layer: a 3x3 convolution and its batch norm."""

    width: int
    stride: int = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture(Settings):
    """A network's shape. The defaults give the paper's model of physical depth 4.

    The paper's Iterate(fi, fo, 3, s, n, t) is n layers of width fo, the first with stride s,
    with `stack=n` and `iterations=t`.
    """

    network: str = setting("feedback", "The model family.", choices=("feedback", "resnet", "vgg"))
    stem_widths: tuple[int, ...] = setting((16,), "Channels of each stem layer.", at_least=1)
    stem_strides: tuple[int, ...] = setting((1,), "Stride of each stem layer.", choices=(1, 2))
    first_kernel: int = setting(3, "Kernel size of the stem's first layer.", at_least=1, at_most=9)
    widths: tuple[int, ...] = setting((32, 32, 64, 64), "Channels of each layer.", at_least=1)
    strides: tuple[int, ...] = setting((2, 1, 2, 1), "Stride of each layer.", choices=(1, 2))
    depth: int = setting(
        0, "Layers to share among the widths, as stages; 0 for one layer each.", at_least=0
    )
    stack: int = setting(2, "Layers in each recurrent module: the paper's Stack-i.", at_least=1)
    iterations: int = setting(4, "Iterations to train with.", at_least=1)
    cell: str = setting("lstm", "The recurrent cell.", choices=("lstm", "gru", "rnn", "ligru"))
    gates: str = setting(
        "paper", "A stack for each gate and path, or one shared stack.", choices=("paper", "light")
    )
    residual: bool = setting(True, "Put shortcuts in the gates; the paper's need `stack` over 2.")
    skip: int = setting(0, "Length n of the temporal skip; 0 for none.", at_least=0)
    views: bool = setting(False, "Mirror and shift the image from one iteration to the next.")
    zooms: tuple[float, ...] = setting(
        (1.0,),
        "The image's scale at each feedback iteration. The last repeats, and extras are dropped.",
        at_least=0.1,
        at_most=4,
    )
    head_width: int = setting(0, "Channels of a 1x1 layer before pooling; 0 for none.", at_least=0)
    exits: tuple[int, ...] = setting(
        (), "Depths at which a ResNet or VGG also predicts, by its final head.", at_least=1
    )
    aux_heads: bool = setting(False, "Give each of `exits` a head of its own.")
    precision: str = setting("float32", "The type to compute in.", choices=("float32", "bfloat16"))
    remat: bool = setting(False, "Recompute each feedback iteration in the backward pass.")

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
        require(self.zooms, "zooms needs at least one scale, such as 1.")
        object.__setattr__(self, "zooms", self._zooms_in_use())
        require(self.exits or not self.aux_heads, "aux_heads needs exits to put them at.")
        if self.network != "feedback":
            depths = [*self.exits, len(self.layers)]
            require(depths == sorted(set(depths)), f"exits must rise, to below {depths[-1]}.")
            whole_pairs = self.network == "vgg" or all(depth % 2 == 0 for depth in self.exits)
            require(whole_pairs, "A ResNet's exits must be even, to fall between its shortcuts.")
            return
        require(not self.exits, "exits are for a ResNet or VGG. Feedback predicts every iteration.")
        require(
            len(self.layers) % self.stack == 0,
            f"stack={self.stack} does not divide the {len(self.layers)} layers into modules.",
        )
        for first, *rest in self.modules if self.gates == "light" else ():
            require(
                all(layer == (first.width, 1) for layer in rest),
                "With light gates, only a module's first layer may stride or change the width.",
            )

    def _zooms_in_use(self) -> tuple[float, ...]:
        """One form for each meaning, so that equal networks have equal settings."""
        zooms = list(self.zooms[: self.iterations]) if self.network == "feedback" else [1]
        while zooms[-2:-1] == zooms[-1:]:
            zooms.pop()
        return tuple(map(float, zooms))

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

    @property
    def modules(self) -> list[tuple[Layer, ...]]:
        """The layers, grouped into recurrent modules."""
        return [self.layers[i : i + self.stack] for i in range(0, len(self.layers), self.stack)]

    @property
    def virtual_depths(self) -> list[int]:
        """The layers that have run by each prediction."""
        if self.network != "feedback":
            return [*self.exits, len(self.layers)]
        return [len(self.layers) * t for t in range(1, self.iterations + 1)]

    @property
    def answers(self) -> int:
        """How many predictions the network makes for an image."""
        return len(self.virtual_depths)

    @property
    def same_input(self) -> bool:
        """Whether every iteration sees the same image, so that it need be read only once."""
        return not self.views and len(self.zooms) == 1

    def conv_options(self, runs: int) -> dict[str, Any]:
        """Arguments for a `ConvNorm` that runs at this many iterations."""
        return {"iterations": max(runs, 1), "dtype": self.precision}
