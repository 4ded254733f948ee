"""How an agent is taught, whatever its problem."""

import dataclasses

import jax
import jax.numpy as jnp

from fbjax.modular.problem import MONOLITHIC
from fbjax.system.settings import Settings, setting
from fbjax.training.run_settings import RunSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class Curriculum(Settings):
    """The lengths of the training problems. The defaults are the paper's."""

    length: int = setting(10, "The longest training problem.", at_least=2, at_most=25)
    sampling: str = setting("beta", "How lengths are drawn.", choices=("beta", "uniform"))
    window: int = setting(
        0, "Steps of a trace in each update of the controller; 0 for all.", at_least=0
    )

    def sample_lengths(self, key: jax.Array, count: int, accuracy: jax.Array) -> jax.Array:
        """Lengths from 2 to `length`: by Beta(1 + accuracy, 2 - accuracy), or uniformly."""
        if self.sampling == "uniform":
            return jax.random.randint(key, (count,), 2, self.length + 1)
        # Each length's share of the distribution, since drawing from it directly needs a slow loop.
        edges = jnp.linspace(0, 1, self.length)
        below = jax.scipy.special.betainc(1 + accuracy, 2 - accuracy, edges)
        return 2 + jax.random.choice(key, self.length - 1, (count,), p=jnp.diff(below))


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentSettings(RunSettings):
    """How to teach a `Problem`. The defaults are the paper's, where it gives any."""

    TASK = "agent"

    lessons: Curriculum = Curriculum()
    regime: str = setting(
        "modular",
        "One module after another; all apart but tested together; or end to end.",
        choices=("modular", "staged", MONOLITHIC),
    )
    batch_size: int = setting(64, "Problems in a step, over all devices.", at_least=1)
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
    time_limit: float = setting(
        3600.0, "Seconds after which a run gives up. A larger one resumes it.", at_least=0
    )
    init_from: str = setting("", "An agent whose modules are kept, but for those in `modules`.")
    modules: tuple[str, ...] = setting((), "The modules to train; by default, all.")
    from_reward: bool = setting(False, "Teach the controller by reward, and not by a reference.")
    rollouts: int = setting(8, "With a reward, the attempts at each problem.", at_least=2)
    discount: float = setting(
        1.0, "With a reward, its worth a step earlier.", at_least=0, at_most=1
    )
    entropy: float = setting(0.005, "With a reward, the bonus for varied actions.", at_least=0)
