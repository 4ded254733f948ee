"""Training a comparer, and then a sorter over it."""

import logging
from pathlib import Path
from typing import Any

from fbjax.modular.integers.comparing import comparing_problem
from fbjax.modular.integers.merging import merging_problem
from fbjax.modular.integers.models import Comparer, IntegerSorter
from fbjax.modular.settings import AgentSettings, Curriculum
from fbjax.modular.trainer import inner_folder, train_agent
from fbjax.storage.models import load_as

_log = logging.getLogger(__name__)
_DIGITS = 4  # Of the comparer's training numbers. Its test has twice as many.


def _train_comparer(outer: AgentSettings, folder: Path) -> Comparer:
    settings = AgentSettings(
        seed=outer.seed,
        steps=outer.steps,
        lessons=Curriculum(length=_DIGITS),
        batch_size=512,
        learning_rate=0.01,
        settle_steps=500,
        log_every=100,
        checkpoint_every=2000,
        init_from="sorter",
        modules=("controller",),
    )
    _log.info("First the comparer.")
    train_agent(settings, comparing_problem(Comparer), folder)
    _log.info("Then the sorter, with that comparer as an operator.")
    return load_as(Comparer, folder)


def train_integer_sorter(settings: AgentSettings, workdir: str | Path) -> dict[str, Any]:
    """The comparer is that of `init_from`, or else a run of its own inside `workdir`."""
    if settings.init_from:
        comparer = load_as(IntegerSorter, settings.init_from).inner["compare"]
    else:
        comparer = _train_comparer(settings, inner_folder(settings, workdir, "compare"))
    return train_agent(settings, merging_problem(comparer, IntegerSorter), workdir)
