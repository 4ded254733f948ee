"""The settings of a sorter's training."""

import dataclasses

from fbjax.modular.settings import AgentSettings, Curriculum
from fbjax.modular.sorting import reference
from fbjax.system.errors import require
from fbjax.system.settings import setting

MODULES = (*reference.OPERATORS, "controller")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lessons(Curriculum):
    """What is taught, and on which lists. The defaults are the paper's."""

    design: str = setting(
        "paper",
        "LSTMs over the whole list, networks at the pointers, or a merge sort over a comparer.",
        choices=("paper", "local", "integers"),
    )
    goal: str = setting("sort", "What the controller learns to do.", choices=reference.GOALS)
    noise: float = setting(0.4, "Eq. 1's bound on the input noise.", at_least=0, at_most=0.49)
    sharpness: float = setting(100.0, "Eq. 2's factor inside the softmax.", at_least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SorterSettings(AgentSettings):
    """How to train a sorter. The defaults are the paper's, where it gives any."""

    TASK = "sorting"

    lessons: Lessons = Lessons()
    modules: tuple[str, ...] = setting(MODULES, "The modules to train.", choices=MODULES)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.modules, "modules needs at least one name.")
        object.__setattr__(self, "modules", tuple(m for m in MODULES if m in self.modules))
        if self.lessons.design == "integers":
            require(self.lessons.goal == "sort", "The design integers needs goal=sort.")
            require(self.lessons.length >= 5, "Shorter lists than length=5 lack some of its cases.")
            require("controller" in self.modules, "The design integers trains a controller.")
            object.__setattr__(self, "modules", ("controller",))
        require(
            self.init_from or self.modules == MODULES or self.lessons.design == "integers",
            "Training only some modules needs init_from, a sorter that has the others.",
        )
        require(
            self.lessons.design == "paper"
            or (self.regime != "monolithic" and not self.lessons.noise),
            "This design rounds its tape, so it needs noise=0 and cannot train end to end.",
        )
        require(
            not self.from_reward or (self.lessons.design, self.lessons.goal) == ("local", "sort"),
            "from_reward needs design=local and goal=sort.",
        )
