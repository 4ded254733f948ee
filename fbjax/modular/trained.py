"""An agent with its trained weights, and how it is saved: each module in a folder of its own."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import jax

from fbjax.errors import require
from fbjax.forks import require_unforked
from fbjax.modular import proof
from fbjax.modular.agent import Agent
from fbjax.modular.problem import CONTROLLER, Problem
from fbjax.storage.arrays import checksum, flatten_by_name, unflatten_like
from fbjax.storage.bundles import Bundle, DamagedError, write_model


def read_modules(
    problem: Problem, names: Iterable[str], bundle: Bundle, folder: Path
) -> dict[str, Any]:
    """The saved weights of these modules, if they fit the problem's networks."""
    modules = {}
    for name in names:
        part = bundle.parts.get(name)
        if not part or part.description["module"] != name:
            raise DamagedError(f"{folder} lacks a {name} module.")
        actions = part.description.get("actions", [*problem.operators])
        require(
            actions == [*problem.operators],
            f"The controller in {folder} chooses among {', '.join(actions)}, in that order.",
        )
        shapes = jax.eval_shape(functools.partial(problem.initial_params, name), jax.random.key(0))
        modules[name] = unflatten_like(shapes, part.arrays, folder / "modules" / name)
    return modules


class TrainedAgent:
    """Made by `fbjax.load`. Every answer is the agent's own, and nothing corrects it.

    Attributes:
      trained_length: The longest problem that it was trained on.
    """

    KIND: ClassVar[str] = "modular agent"
    trained_length: int

    def __init__(self, problem: Problem, trained_length: int, modules: Mapping[str, Any]):
        self._problem, self.trained_length, self._modules = problem, trained_length, modules
        self._agent = problem.assemble(modules)

    @property
    def agent(self) -> Agent:
        """The modules assembled."""
        return self._agent

    @property
    def modules(self) -> dict[str, Any]:
        """The weights of each module, to read."""
        return dict(self._modules)

    @property
    def weights_checksum(self) -> str:
        """Identifies the modules' weights."""
        return checksum(self.modules)

    def count_mistakes(self) -> dict[str, int]:
        """For each module, how many of its `cases` it gets wrong."""
        require_unforked()
        modules = self._problem.modules
        lacking = ", ".join(name for name, module in modules.items() if module.cases is None)
        require(not lacking, f"There is no list of every input, or `cases`, for {lacking}.")
        return {k: int(proof.count_mistakes(x, self._modules[k])) for k, x in modules.items()}

    def _describe(self, module: str | None) -> dict[str, Any]:
        """What `_restore` needs to know of the whole agent, or of one module."""
        return {} if module else {"problem": self._problem.name}

    def save(self, folder: str | Path) -> None:
        """Writes a folder for `fbjax.load`, with each module in a folder of its own."""
        actions = {CONTROLLER: {"actions": [*self._problem.operators]}}
        parts = {
            name: Bundle(
                {"module": name, **actions.get(name, {}), **self._describe(name)},
                flatten_by_name(params),
            )
            for name, params in self.modules.items()
        }
        description = {"kind": self.KIND, "length": self.trained_length, **self._describe(None)}
        write_model(folder, Bundle(description, {}, parts))

    @classmethod
    def _restore(cls, bundle: Bundle, folder: Path, problem: Any) -> Any:
        require(
            isinstance(problem, Problem),
            f"{folder} holds weights and no code. Open it in Python, with load(..., problem=...).",
        )
        name = bundle.description.get("problem", "")
        require(name == problem.name, f"{folder} was trained on {name!r}, not {problem.name!r}.")
        modules = read_modules(problem, problem.modules, bundle, folder)
        return (problem.model or TrainedAgent)(problem, bundle.description["length"], modules)
