"""One optimiser's state and step in sorting: for a module alone, or for the whole agent."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from fbjax.errors import require
from fbjax.modular.sorting import losses
from fbjax.modular.sorting.designs import MODULES
from fbjax.modular.sorting.lessons import Lessons
from fbjax.modular.sorting.losses import ErrorCounts
from fbjax.modular.sorting.sampling import sample_lengths
from fbjax.settings import setting
from fbjax.training import sharding
from fbjax.training.run_settings import RunSettings

MONOLITHIC = "monolithic"
_DECAY = 0.98


@dataclasses.dataclass(frozen=True, kw_only=True)
class SorterSettings(RunSettings):
    """How to train a sorter. The defaults are the paper's, where it gives any."""

    lessons: Lessons = Lessons()
    regime: str = setting(
        "modular",
        "One module after another; all apart but tested together; or end to end.",
        choices=("modular", "staged", MONOLITHIC),
    )
    batch_size: int = setting(64, "Lists in a step, over all devices.", at_least=1)
    learning_rate: float = setting(1e-3, "Adam's rate.", at_least=1e-12)
    clip: float = setting(0.0, "The largest norm of a gradient; 0 for any.", at_least=0)
    tolerance: float = setting(
        0.01, "Training ends when the stopping measures fall below this.", at_least=1e-6, at_most=1
    )
    settle_steps: int = setting(
        0,
        "In the modular regime, steps after `tolerance` is met, as the rate falls to zero.",
        at_least=0,
    )
    time_limit: float = setting(3600.0, "Seconds after which a run gives up.", at_least=0)
    init_from: str = setting("", "A sorter whose modules are kept, but for those in `modules`.")
    modules: tuple[str, ...] = setting(MODULES, "The modules to train.", choices=MODULES)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.modules, "modules needs at least one name.")
        object.__setattr__(self, "modules", tuple(m for m in MODULES if m in self.modules))
        require(
            self.init_from or self.modules == MODULES,
            "Training only some modules needs init_from, a sorter that has the others.",
        )
        require(
            self.lessons.design == "paper"
            or (self.regime != MONOLITHIC and not self.lessons.noise),
            "The local design rounds its tape, so it needs noise=0 and cannot train end to end.",
        )


class Learner(NamedTuple):
    """What one optimiser trains, and how far it has come.

    Attributes:
      params: By module.
      averages: Moving averages of the error counts.
      settled: Steps since the stopping measures were first met.
      episodes: The unfinished traces of the paper's controller.
    """

    params: dict[str, Any]
    optimizer: optax.OptState
    averages: ErrorCounts
    settled: jax.Array
    episodes: losses.Episode | None

    @property
    def error(self) -> jax.Array:
        """The moving error rate."""
        return self.averages.wrong / self.averages.marked


def _optimizer(settings: SorterSettings) -> optax.GradientTransformation:
    clip = optax.clip_by_global_norm(settings.clip) if settings.clip else optax.identity()
    return optax.chain(clip, optax.adam(settings.learning_rate))


def new_learner(settings: SorterSettings, name: str, params: dict[str, Any]) -> Learner:
    """A learner that has got everything wrong so far."""
    size, lessons = jnp.float32(settings.batch_size), settings.lessons
    follows_traces = (name, lessons.design) == ("controller", "paper")
    episodes = losses.no_episodes(lessons, settings.batch_size) if follows_traces else None
    averages = ErrorCounts(size, size, jnp.float32(1))
    return Learner(params, _optimizer(settings).init(params), averages, jnp.int32(0), episodes)


def update_learner(
    settings: SorterSettings, name: str, learner: Learner, frozen: dict[str, Any], key: jax.Array
) -> tuple[Learner, dict[str, jax.Array]]:
    """One update of the module `name`, or of the whole agent, on lists made for it."""
    lessons, (length_key, key) = settings.lessons, jax.random.split(key)
    accuracy = 1 - learner.error if lessons.sampling == "beta" else None
    lengths = sample_lengths(length_key, settings.batch_size, lessons.length, accuracy)
    lengths = jax.lax.with_sharding_constraint(lengths, sharding.by_batch())

    def loss_fn(params: dict[str, Any]) -> tuple[jax.Array, tuple[ErrorCounts, Any]]:
        episodes = learner.episodes
        if name == MONOLITHIC:
            loss, counts = losses.monolithic_loss(lessons, frozen | params, key, lengths)
        elif name != "controller":
            loss, counts = losses.operator_loss(lessons, name, params[name], key, lengths)
        elif episodes is None:
            loss, counts = losses.local_controller_loss(lessons, params[name], key, lengths)
        else:
            loss, counts, episodes = losses.recurrent_controller_loss(
                lessons, params[name], key, lengths, episodes
            )
        return loss, (counts, episodes)

    (loss, (counts, episodes)), grads = jax.value_and_grad(loss_fn, has_aux=True)(learner.params)
    updates, optimizer = _optimizer(settings).update(grads, learner.optimizer)
    if settings.settle_steps and settings.regime == "modular":
        # The floor lets a module go on learning if it then fails its proof.
        remaining = jnp.maximum(1 - learner.settled / settings.settle_steps, 0.02)
        updates = optax.tree.scale(remaining, updates)
    averages = optax.incremental_update(counts, learner.averages, 1 - _DECAY)
    learner = Learner(
        optax.apply_updates(learner.params, updates), optimizer, averages, learner.settled, episodes
    )
    met = learner.error < settings.tolerance
    if name != MONOLITHIC:
        met &= learner.averages.unsaturated < settings.tolerance
    gradient = optax.tree.norm(grads, ord=1) / optax.tree.size(grads)
    settled = learner.settled + (met | (learner.settled > 0))
    return learner._replace(settled=settled), {"loss": loss, "gradient": gradient}
