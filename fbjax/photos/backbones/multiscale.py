"""One backbone that looks at an image small, then larger or closer, and predicts each time."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from fbjax.networks.image_network import ImageNetwork, Prediction
from fbjax.networks.layers.batch_norm import Iteration
from fbjax.networks.layers.resize import resize
from fbjax.networks.protocol import Carry, Variables
from fbjax.photos.backbones import familiarity
from fbjax.photos.backbones.adapter import COLLECTION, Adapter
from fbjax.photos.backbones.family import BackboneConfig, Embedding
from fbjax.photos.backbones.pointer import Pointer, log_attention, point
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


def bound(config: BackboneConfig, params: Any, adapters: Any) -> nn.Module:
    """A backbone outside a network, with its own parameters and the network's adapters."""
    return config.build().bind({"params": params, COLLECTION: adapters.get("backbone", {})})


@dataclasses.dataclass(frozen=True, kw_only=True)
class MultiScaleConfig:
    """A backbone, and how it is run.

    Attributes:
      sizes: The side of the image at each iteration.
      adapter_ranks: The rank of the adapters of each of the first iterations, or 0 for none.
      closer: Whether the last iteration sees the box that the one before points to.
      state: Whether every iteration's logits are carried into the next, as in some saved models.
      knows_unknown: Whether its variables hold a `ReferenceFeatures` for each iteration.
    """

    KIND: ClassVar[str] = "multiscale"

    backbone: BackboneConfig
    sizes: tuple[int, ...]
    adapter_ranks: tuple[int, ...] = ()
    closer: bool = False
    state: bool = False
    knows_unknown: bool = False

    def __post_init__(self) -> None:
        stride = self.backbone.stride
        require(
            not any(size % stride for size in self.sizes),
            f"This backbone needs sizes that are multiples of {stride}, not {list(self.sizes)}.",
        )
        require(
            len(self.adapter_ranks) < len(self.sizes),
            f"adapter_ranks needs fewer entries than the sizes {list(self.sizes)}. The last size "
            "teaches the others, so it has no adapters.",
        )

    def look(self, iteration: int) -> BackbonePass:
        """How the backbone runs at this iteration."""
        rank = self.adapter_ranks[iteration] if iteration < len(self.adapter_ranks) else 0
        size = self.sizes[iteration]
        return BackbonePass(size, Adapter(f"size{size}", rank) if rank else None)

    def name(self, iteration: int) -> str:
        """Of this iteration's `ReferenceFeatures`."""
        is_closer = self.closer and iteration == len(self.sizes) - 1
        return "closer" if is_closer else f"size{self.sizes[iteration]}"

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "MultiScaleConfig":
        """Reads the `config` of a network's `description`."""
        if not (family := FAMILIES.get(saved["family"])):
            raise StorageError(f"This fbjax lacks {saved['family']!r} backbones. Upgrade fbjax.")
        return cls(
            backbone=from_dict(family, saved["backbone"]),
            sizes=tuple(saved["sizes"]),
            adapter_ranks=tuple(saved["adapter_ranks"]),
            closer=saved["closer"],
            state=saved["state"],
            knows_unknown=saved["knows_unknown"],
        )


class MultiScaleNetwork(ImageNetwork):
    """logits_t = scale_t head_t(backbone(image at size t)) + gate_t logits_(t-1).

    Only a closer look has the last term. Its carry is the box to look at and those logits, and its
    `images` are that box of each photo. Any other iteration can run alone.

    Attributes:
      precision: The type that `for_prediction` gives the backbone's kernels. Each of its products
        takes its kernel's type, and sums in float32.
    """

    config: MultiScaleConfig
    classes: int
    precision: str = "float32"

    def setup(self) -> None:
        self.backbone = self.config.backbone.build()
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
        config = {**dataclasses.asdict(self.config), "family": self.config.backbone.KIND}
        return {"kind": self.config.KIND, "config": config}

    @property
    def depths(self) -> dict[str, list[int]]:
        return {"sizes": list(self.config.sizes)}

    def follows(self, iteration: int) -> bool:
        is_closer = self.config.closer and iteration == self.iterations - 1
        return is_closer or (self.config.state and iteration > 0)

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
        features, cells, attention = self.config.look(t := int(iteration)).embed(
            self.backbone, images
        )
        logits = self.scales[t] * self.heads[t](features)
        if carry is not None:
            logits += self.gates[t] * carry[-1]
        after: Carry = (logits,) if self.follows(t + 1) else None
        if after and self.config.closer:
            logs, shift = log_attention(attention), self.config.backbone.CELL_SHIFT
            after = point(Pointer(**self.pointer), cells, logs, shift), logits
        return after, Prediction(logits, features)


def head_params(heads: Sequence[Any]) -> dict[str, Any]:
    """The heads' parameters, from a kernel and a bias for each iteration."""
    return {
        f"heads_{t}": {"kernel": kernel, "bias": bias} for t, (kernel, bias) in enumerate(heads)
    }
