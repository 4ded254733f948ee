"""Training an adder."""

import dataclasses
from pathlib import Path
from typing import Any

from fbjax.modular.addition.adder import Adder
from fbjax.modular.addition.problem import addition_problem
from fbjax.modular.settings import AgentSettings, Curriculum
from fbjax.modular.trainer import train_agent
from fbjax.system.errors import require
from fbjax.system.settings import setting

_MODULES = ("mova", "movb", "add", "controller")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdderSettings(AgentSettings):
    """How to train an adder. By default it keeps the shipped sorter's pointer operators."""

    TASK = "addition"

    lessons: Curriculum = Curriculum(length=5)
    batch_size: int = setting(256, "Examples in a step, over all devices.", at_least=1)
    learning_rate: float = setting(0.01, "Adam's rate.", at_least=1e-12)
    init_from: str = setting("sorter", "An agent whose modules are kept, but for `modules`.")
    modules: tuple[str, ...] = setting(_MODULES[2:], "The modules to train.", choices=_MODULES)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.modules, "modules needs at least one name.")
        object.__setattr__(self, "modules", tuple(m for m in _MODULES if m in self.modules))
        require(self.regime != "monolithic", "An adder rounds, so it cannot train end to end.")


def train_adder(settings: AdderSettings, workdir: str | Path) -> dict[str, Any]:
    """Trains or resumes, tests on fresh sums, fills `workdir` and returns the results."""
    return train_agent(settings, addition_problem(Adder), workdir)
