"""Backbones that look at an image cheaply, then larger or closer, and predict each time."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fbjax.data.pixels import PixelFormat
from fbjax.networks.image_network import ImageNetwork, Prediction
from fbjax.networks.layers.batch_norm import Iteration
from fbjax.networks.layers.resize import resize
from fbjax.networks.protocol import Carry, Variables
from fbjax.photos.backbones import familiarity
from fbjax.photos.backbones.adapter import Adapter
from fbjax.photos.backbones.family import BackboneConfig, Embedding
from fbjax.photos.backbones.pointer import Pointer, log_attention, point
from fbjax.photos.backbones.preprocessing import Preprocessing
from fbjax.photos.backbones.registry import FAMILIES
from fbjax.system.errors import StorageError, require
from fbjax.system.settings import from_dict

_DEFAULT_SCALES = (3 / 8, 11 / 16)  # For DINOv2: 6 and 11 patches across, before the full 16.


def default_sizes(full: int, stride: int) -> tuple[int, ...]:
    """Sizes that cost about an eighth and a half of a full pass, and then the full size."""
    small = {round(scale * full / stride) * stride for scale in _DEFAULT_SCALES}
    return (*sorted(size for size in small if 0 < size < full), full)


class BackbonePass(NamedTuple):
    """One run of a backbone: the side of its images, and any adapters."""

    size: int
    adapter: Adapter | None = None

    def embed(self, backbone: nn.Module, images: jax.Array) -> Embedding:
        """`backbone` is bound to its variables."""
        return backbone(resize(images, self.size, self.size), self.adapter)


def _backbone_from_json(saved: Mapping[str, Any]) -> BackboneConfig:
    if saved["family"] not in FAMILIES:
        raise StorageError(f"This fbjax lacks {saved['family']!r} backbones. Upgrade fbjax.")
    return from_dict(FAMILIES[saved["family"]], saved["backbone"])


@dataclasses.dataclass(frozen=True)
class FirstLook:
    """Another backbone, for the first iteration. It takes the images times `gain` plus `offset`."""

    backbone: BackboneConfig
    gain: tuple[float, ...] = (1, 1, 1)
    offset: tuple[float, ...] = (0, 0, 0)

    @classmethod
    def of(cls, backbone: BackboneConfig, own: Preprocessing, pixels: PixelFormat) -> Self:
        """For a backbone that expects its `own` statistics, in a model of these `pixels`."""
        gain = np.divide(pixels.deviation, own.deviation)
        offset = np.subtract(pixels.mean, own.mean) / own.deviation
        return cls(backbone, tuple(gain.tolist()), tuple(offset.tolist()))

    def pixels(self, of_model: PixelFormat) -> PixelFormat:
        """What gives its input straight from the photos."""
        deviation = np.divide(of_model.deviation, self.gain)
        mean = of_model.mean - deviation * self.offset
        return dataclasses.replace(of_model, mean=mean.tolist(), deviation=deviation.tolist())


def join_features(own: Any, earlier: Sequence[Any]) -> Any:
    """A look's features at unit length, and then those that it was handed. NumPy's or JAX's."""
    unit = own / ((own * own).sum(-1, keepdims=True) + 1e-12) ** 0.5
    return unit.__array_namespace__().concat([unit, *earlier], axis=-1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MultiScaleConfig:
    """A backbone, and how it is run.

    Attributes:
      sizes: The side of the image at each iteration.
      first: What runs the first iteration, if `backbone` does not.
      joined: Whether each whole look hands its features on, with all that it was handed.
      adapter_ranks: In some saved models, the rank of each first iteration's adapters, or 0.
      closer: Whether the last iteration sees the box that the one before points to.
      state: Whether every iteration's logits are carried into the next.
      knows_unknown: Whether its variables hold a `ReferenceFeatures` for each iteration.
    """

    KIND: ClassVar[str] = "multiscale"

    backbone: BackboneConfig
    sizes: tuple[int, ...]
    first: FirstLook | None = None
    joined: bool = False
    adapter_ranks: tuple[int, ...] = ()
    closer: bool = False
    state: bool = False
    knows_unknown: bool = False

    def __post_init__(self) -> None:
        sizes, stride = list(self.sizes[bool(self.first) :]), self.backbone.stride
        require(
            not any(size % stride for size in sizes),
            f"This backbone needs sizes that are multiples of {stride}, not {sizes}.",
        )

    def first_at(self, iteration: int) -> FirstLook | None:
        """`first`, if that runs this iteration."""
        return self.first if iteration == 0 else None

    def backbone_at(self, iteration: int) -> BackboneConfig:
        """That which runs this iteration."""
        return (self.first_at(iteration) or self).backbone

    def is_closer(self, iteration: int) -> bool:
        """Whether this iteration sees a box, and not the whole photo."""
        return self.closer and iteration == len(self.sizes) - 1

    def joins(self, iteration: int) -> bool:
        """Whether its head reads `join_features`. A box's does not, as the rest is background."""
        return self.joined and iteration < len(self.sizes) - self.closer

    def takes_logits(self, iteration: int) -> bool:
        """Whether it adds those of the iteration before to its own."""
        return self.is_closer(iteration) or (self.state and 0 < iteration < len(self.sizes))

    def look(self, iteration: int) -> BackbonePass:
        """How the backbone runs at this iteration."""
        rank = self.adapter_ranks[iteration] if iteration < len(self.adapter_ranks) else 0
        size = self.sizes[iteration]
        return BackbonePass(size, Adapter(f"size{size}", rank) if rank else None)

    def name(self, iteration: int) -> str:
        """Of this iteration's `ReferenceFeatures`."""
        if self.first_at(iteration):
            return "first"
        return "closer" if self.is_closer(iteration) else f"size{self.sizes[iteration]}"

    def to_json(self) -> dict[str, Any]:
        """The `config` of a network's `description`."""
        saved: dict[str, Any] = dataclasses.asdict(self) | {"family": self.backbone.KIND}
        if self.first:
            saved["first"]["family"] = self.first.backbone.KIND
        return saved

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "MultiScaleConfig":
        """Undoes `to_json`."""
        first = saved["first"]
        if first:
            first = FirstLook(_backbone_from_json(first), (*first["gain"],), (*first["offset"],))
        return cls(
            backbone=_backbone_from_json(saved),
            sizes=tuple(saved["sizes"]),
            first=first,
            joined=saved["joined"],
            adapter_ranks=tuple(saved["adapter_ranks"]),
            closer=saved["closer"],
            state=saved["state"],
            knows_unknown=saved["knows_unknown"],
        )


class MultiScaleNetwork(ImageNetwork):
    """logits_t = scale_t head_t(backbone(image at size t)) + gate_t logits_(t-1).

    A closer look has the last term. Its carry is the box to look at and those logits, and its
    `images` are that box of each photo. If the looks are `joined`, the carry of a whole look is the
    features of those before, which its head reads too. Any other iteration can run alone.

    Attributes:
      precision: The type that `for_prediction` gives the backbone's kernels. Each of its products
        takes its kernel's type, and sums in float32.
    """

    config: MultiScaleConfig
    classes: int
    precision: str = "float32"

    def setup(self) -> None:
        self.backbone = self.config.backbone.build()
        if self.config.first:
            self.first = self.config.first.backbone.build()
        self.heads = [nn.Dense(self.classes) for _ in self.config.sizes]
        self.scales = self.param("scales", nn.initializers.ones, (self.iterations,))
        self.gates = self.param("gates", nn.initializers.zeros, (self.iterations,))
        if self.config.closer:
            kernel = jnp.zeros(self.config.backbone.channels)
            self.pointer = self.param("pointer", lambda _: Pointer(kernel, jnp.ones(()))._asdict())

    @property
    def iterations(self) -> int:
        return len(self.config.sizes)

    @property
    def description(self) -> dict[str, Any]:
        return {"kind": self.config.KIND, "config": self.config.to_json()}

    @property
    def depths(self) -> dict[str, list[int]]:
        return {"sizes": list(self.config.sizes)}

    def follows(self, iteration: int) -> bool:
        config = self.config
        return iteration > 0 and (config.joins(iteration) or config.takes_logits(iteration))

    @property
    def identity(self) -> str:
        return repr((self.config, self.classes, self.precision))

    @property
    def convolutional(self) -> bool:
        return self.config.backbone.CONVOLUTIONAL

    def familiarity(self, features: jax.Array, iteration: Iteration) -> jax.Array:
        """[N], the share of the images of known classes that look stranger than each of these."""
        if not self.config.knows_unknown:
            return jnp.ones(len(features))
        known: Any = self.get_variable(familiarity.COLLECTION, self.config.name(int(iteration)))
        return familiarity.familiarity(features, familiarity.ReferenceFeatures(**known))

    def look(
        self, carry: Carry, images: jax.Array, iteration: Iteration
    ) -> tuple[Carry, jax.Array, jax.Array]:
        carry, (logits, features) = self.step(carry, images, iteration, False)
        return carry, jax.nn.softmax(logits), self.familiarity(features, iteration)

    def with_precision(self, precision: str) -> Self:
        return self.clone(precision=precision)

    def for_prediction(self, variables: Variables) -> Variables:
        def convert(path: Any, x: Any) -> Any:
            is_kernel = path[-1].key == "kernel"
            return x.astype(jnp.dtype(self.precision), copy=False) if is_kernel else x

        backbone = jax.tree.map_with_path(convert, variables["params"]["backbone"])
        return {**variables, "params": {**variables["params"], "backbone": backbone}}

    def step(
        self, carry: Carry, images: jax.Array, iteration: Iteration, train: bool
    ) -> tuple[Carry, Prediction]:
        config, t, backbone = self.config, int(iteration), self.backbone
        if first := config.first_at(t):
            gain, offset = np.array([first.gain, first.offset], np.float32)
            backbone, images = self.first, images * gain + offset
        features, cells, attention = config.look(t).embed(backbone, images)
        if config.joins(t):
            features = join_features(features, carry or ())
        logits = self.scales[t] * self.heads[t](features)
        if carry is not None and config.takes_logits(t):
            logits += self.gates[t] * carry[-1]

        after: Carry = None
        if config.is_closer(t + 1):
            logs, shift = log_attention(attention), config.backbone.CELL_SHIFT
            after = point(Pointer(**self.pointer), cells, logs, shift), logits
        elif self.follows(t + 1):
            after = (features if config.joined else logits,)
        return after, Prediction(logits, features)


def head_params(heads: Sequence[Any]) -> dict[str, Any]:
    """The heads' parameters, from a kernel and a bias for each iteration."""
    return {
        f"heads_{t}": {"kernel": kernel, "bias": bias} for t, (kernel, bias) in enumerate(heads)
    }
