"""Training a sorter."""

from pathlib import Path
from typing import Any

from fbjax.modular.integers.trainer import train_integer_sorter
from fbjax.modular.sorting.settings import SorterSettings
from fbjax.modular.sorting.sorter import Sorter, sorting_problem
from fbjax.modular.trainer import train_agent
from fbjax.storage.models import load_as
from fbjax.system.errors import require


def train_sorter(settings: SorterSettings, workdir: str | Path) -> dict[str, Any]:
    """Trains or resumes, tests on fresh lists, fills `workdir` and returns the results."""
    lessons, source = settings.lessons, settings.init_from
    if lessons.design == "integers":
        return train_integer_sorter(settings, workdir)
    if source:
        parent = load_as(Sorter, source)
        require(parent.design == lessons.design, f"{source} has design={parent.design}.")
        require(
            parent.goal == lessons.goal or "controller" in settings.modules,
            f"The controller of {source} has goal={parent.goal}. Train a new one.",
        )
    return train_agent(settings, sorting_problem(lessons), workdir)
