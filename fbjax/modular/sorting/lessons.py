"""The settings of a sorter's training data."""

import dataclasses

from fbjax.modular.sorting import reference
from fbjax.modular.sorting.designs import DESIGNS
from fbjax.settings import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lessons(Settings):
    """What is taught, and on which lists. The defaults are the paper's."""

    design: str = setting(
        "paper", "LSTMs over the whole list, or networks at the pointers.", choices=tuple(DESIGNS)
    )
    goal: str = setting("sort", "What the controller learns to do.", choices=reference.GOALS)
    length: int = setting(10, "The longest training list.", at_least=2, at_most=25)
    sampling: str = setting("beta", "How lengths are drawn.", choices=("beta", "uniform"))
    noise: float = setting(0.4, "Eq. 1's bound on the input noise.", at_least=0, at_most=0.49)
    sharpness: float = setting(100.0, "Eq. 2's factor inside the softmax.", at_least=1)
    window: int = setting(
        0, "Steps of a trace in each update of the paper's controller; 0 for all.", at_least=0
    )
