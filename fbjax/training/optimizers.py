"""Optimisers and their schedules."""

import dataclasses
import functools
from typing import Any

import jax
import optax

from fbjax.system.settings import Settings, setting

_MOMENTUM = 0.9
_MILESTONES = (81 / 164, 122 / 164)  # The authors divide the rate by 10 at these of 164 epochs.
_WARM_UP = 0.05


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimization(Settings):
    """How weights are updated. The defaults are the recipe of the Feedback Networks authors."""

    optimizer: str = setting(
        "sgd",
        "Nesterov SGD, AdamW, or Muon for kernels and Adam for the rest.",
        choices=("sgd", "adamw", "muon"),
    )
    learning_rate: float = setting(0.1, "The peak rate of SGD, AdamW or Muon.", at_least=1e-12)
    adam_rate: float = setting(0.01, "The peak rate of the Adam beside Muon.", at_least=0)
    weight_decay: float = setting(1e-4, "L2 for SGD; otherwise decoupled, on kernels.", at_least=0)
    schedule: str = setting(
        "steps",
        "Divide the rate by 10 twice, or warm up and then decay to zero.",
        choices=("steps", "linear"),
    )


def rate_schedule(name: str, peak: float, steps: int) -> optax.Schedule:
    """The learning rate at each of a run's steps."""
    if name == "steps":
        drops = [max(round(share * steps), 1) for share in _MILESTONES]
        return optax.piecewise_constant_schedule(peak, dict.fromkeys(drops, 0.1))
    warm = max(round(_WARM_UP * steps), 1)
    rise = optax.linear_schedule(peak / warm, peak, warm)
    return optax.join_schedules(
        [rise, optax.linear_schedule(peak, 0, max(steps - warm, 1))], [warm]
    )


def build_optimizer(
    settings: Optimization, steps: int, outputs: int
) -> optax.GradientTransformation:
    """The optimiser for a run of this many steps, and a network of this many outputs."""
    rate = rate_schedule(settings.schedule, settings.learning_rate, steps)
    decay = optax.add_decayed_weights(settings.weight_decay)
    if settings.optimizer == "sgd":
        return optax.chain(decay, optax.sgd(rate, _MOMENTUM, nesterov=True))
    if settings.optimizer == "adamw":
        kernels = functools.partial(jax.tree.map_with_path, _is_kernel)
        return optax.adamw(rate, weight_decay=settings.weight_decay, mask=kernels)

    def label(path: jax.tree_util.KeyPath, weights: jax.Array) -> str:
        """Muon suits the hidden layers' kernels, and not embeddings or the output layer."""
        is_output = weights.ndim == 2 and weights.shape[1] == outputs
        return "muon" if _is_kernel(path, weights) and not is_output else "adam"

    orthogonalize = optax.contrib.scale_by_muon(
        ns_steps=3,
        beta=_MOMENTUM,
        weight_dimension_numbers=functools.partial(jax.tree.map_with_path, _matrix_axes),
    )
    adam_rate = rate_schedule(settings.schedule, settings.adam_rate, steps)
    return optax.multi_transform(
        {
            "muon": optax.chain(orthogonalize, decay, optax.scale_by_learning_rate(rate)),
            "adam": optax.adam(adam_rate, b2=0.99),
        },
        functools.partial(jax.tree.map_with_path, label),
    )


def with_plain_arrays(
    optimizer: optax.GradientTransformation,
) -> optax.GradientTransformationExtraArgs:
    """The same, with any random key in its state held as integers, which a checkpoint can keep."""
    inner = optax.with_extra_args_support(optimizer)

    def is_key(x: Any) -> bool:
        return jax.dtypes.issubdtype(jax.typeof(x).dtype, jax.dtypes.prng_key)

    def plain(state: optax.OptState) -> optax.OptState:
        return jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, state)

    def update(updates: Any, state: optax.OptState, params: Any = None, **more: Any) -> Any:
        def restored(like: Any, x: jax.Array) -> jax.Array:
            return jax.random.wrap_key_data(x) if is_key(like) else x

        state = jax.tree.map(restored, jax.eval_shape(inner.init, params), state)
        updates, state = inner.update(updates, state, params, **more)
        return updates, plain(state)

    return optax.GradientTransformationExtraArgs(lambda params: plain(inner.init(params)), update)


def _is_kernel(path: jax.tree_util.KeyPath, weights: jax.Array) -> bool:
    return _names(path)[-1] == "kernel" and weights.ndim >= 2


def _names(path: jax.tree_util.KeyPath) -> list[str]:
    return [key.key for key in path if isinstance(key, jax.tree_util.DictKey)]


def _matrix_axes(path: jax.tree_util.KeyPath, kernel: jax.Array) -> Any:
    """A kernel's input and output axes. Flax's attention gives its heads an output axis."""
    has_heads = kernel.ndim == 3 and {"query", "key", "value"} & set(_names(path)[-2:])
    axes, inputs = tuple(range(kernel.ndim)), 1 if has_heads else kernel.ndim - 1
    return optax.contrib.MuonDimensionNumbers(axes[:inputs], axes[inputs:])
