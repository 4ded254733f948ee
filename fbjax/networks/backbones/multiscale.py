"""One backbone that looks at an image small, then larger, and predicts after each look."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from fbjax.errors import StorageError, require
from fbjax.layers.batch_norm import Iteration
from fbjax.layers.resize import resize
from fbjax.networks.backbones import familiarity
from fbjax.networks.backbones.adapter import COLLECTION, Adapter
from fbjax.networks.backbones.family import BackboneConfig
from fbjax.networks.protocol import Carry, Prediction, StepNetwork, Variables
from fbjax.networks.registry import BACKBONE, families
from fbjax.settings import from_dict

_DEFAULT_SCALES = (3 / 8, 11 / 16)  # For DINOv2: 6 and 11 patches across, before the full 16.


def default_sizes(full: int, stride: int) -> tuple[int, ...]:
    """Sizes that cost about an eighth and a half of a full pass, and then the full size."""
    small = {round(scale * full / stride) * stride for scale in _DEFAULT_SCALES}
    return (*sorted(size for size in small if 0 < size < full), full)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MultiScaleConfig:
    """A backbone, and how it is run.

    Attributes:
      sizes: The side of the image at each iteration.
      adapter_ranks: The rank of the adapters of each of the first iterations, or 0 for none.
      state: Whether each iteration's logits are carried into the next one's.
      knows_unknown: Whether its variables hold a `Known` for each iteration.
    """

    KIND: ClassVar[str] = "multiscale"

    backbone: BackboneConfig
    sizes: tuple[int, ...]
    adapter_ranks: tuple[int, ...] = ()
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

    def adapter(self, iteration: int) -> Adapter | None:
        """This iteration's, if it has one."""
        rank = self.adapter_ranks[iteration] if iteration < len(self.adapter_ranks) else 0
        return Adapter(f"size{self.sizes[iteration]}", rank) if rank else None

    def embed(self, backbone: Any, adapters: Any, images: jax.Array, iteration: int) -> jax.Array:
        """An iteration's features, from the backbone's parameters and the network's adapters."""
        variables = {"params": backbone, COLLECTION: adapters.get("backbone", {})}
        return _embed(self, self.backbone.build().bind(variables), images, iteration)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "MultiScaleConfig":
        """Reads the `config` of a network's `description`."""
        if not (family := families(BACKBONE).get(saved["family"])):
            raise StorageError(f"This fbjax lacks {saved['family']!r} backbones. Upgrade fbjax.")
        return cls(
            backbone=from_dict(family, saved["backbone"]),
            sizes=tuple(saved["sizes"]),
            adapter_ranks=tuple(saved["adapter_ranks"]),
            state=saved["state"],
            knows_unknown=saved["knows_unknown"],
        )


def _embed(config: MultiScaleConfig, backbone: nn.Module, images: jax.Array, t: int) -> jax.Array:
    return backbone(resize(images, config.sizes[t], config.sizes[t]), config.adapter(t))


class MultiScaleNetwork(StepNetwork):
    """logits_t = scale_t head_t(backbone(image at size t)) + gate_t logits_(t-1).

    The last term is the state. Without it, any iteration can run alone.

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

    @property
    def skippable(self) -> bool:
        return not self.config.state

    @property
    def identity(self) -> str:
        return repr((self.config, self.classes, self.precision))

    @property
    def convolutional(self) -> bool:
        return self.config.backbone.CONVOLUTIONAL

    @property
    def knows_unknown(self) -> bool:
        return self.config.knows_unknown

    def familiarity(self, features: jax.Array, iteration: Iteration) -> jax.Array:
        if not self.knows_unknown:
            return super().familiarity(features, iteration)
        known: Any = self.get_variable(
            familiarity.COLLECTION, f"size{self.config.sizes[iteration]}"
        )
        return familiarity.familiarity(features, familiarity.Known(**known))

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
        features = _embed(self.config, self.backbone, images, t := int(iteration))
        logits = self.scales[t] * self.heads[t](features)
        if carry is not None:
            logits += self.gates[t] * carry
        return logits if self.config.state else None, Prediction(logits, features)


def head_params(heads: Sequence[Any]) -> dict[str, Any]:
    """The heads' parameters, from a kernel and a bias for each iteration."""
    return {
        f"heads_{t}": {"kernel": kernel, "bias": bias} for t, (kernel, bias) in enumerate(heads)
    }
