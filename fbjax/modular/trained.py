"""An agent with its trained weights, and how it is saved: each module in a folder of its own."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import jax

from fbjax.modular import proof
from fbjax.modular.agent import (
    Agent,
    AgentStep,
    Operator,
    Representation,
    everything,
    frozen_function,
    replace,
)
from fbjax.modular.problem import CONTROLLER, Problem
from fbjax.storage.arrays import checksum, flatten_by_name, unflatten_like
from fbjax.storage.bundles import Bundle, DamagedError, write_model
from fbjax.system.errors import require
from fbjax.system.forks import require_unforked


def read_modules(
    problem: Problem, names: Iterable[str], bundle: Bundle, folder: Path
) -> dict[str, Any]:
    """The saved weights of these modules, if they fit the problem's networks."""
    modules = {}
    for name in names:
        part = bundle.parts.get(name)
        if not part or part.description.get("module") != name:
            raise DamagedError(f"{folder} lacks a {name} module.")
        actions = part.description.get("actions", [*problem.operators])
        require(
            actions == [*problem.operators],
            f"The controller in {folder} chooses among {', '.join(actions)}, in that order.",
        )
        shapes = jax.eval_shape(functools.partial(problem.initial_params, name), jax.random.key(0))
        modules[name] = unflatten_like(shapes, part.arrays, folder / "modules" / name)
    return modules


def inner_bundle(bundle: Bundle, folder: Path, name: str, kind: str) -> tuple[Bundle, Path]:
    """A saved inner agent, and its folder."""
    if name not in bundle.parts or bundle.parts[name].description.get("kind") != kind:
        raise DamagedError(f"{folder} lacks a {kind} named {name}.")
    return bundle.parts[name], folder / "modules" / name


def _with_inner(problem: Problem, name: str, other: Any) -> Problem:
    """The problem with another trained agent, or a function, between `select` and `update`."""
    old: Any = problem.operators[name]
    if isinstance(other, TrainedAgent):
        function = frozen_function(other.agent, old.step_limit)
        new = dataclasses.replace(old, function=function, agent=other.agent, model=other)
    else:
        new = Operator(lambda x: (other(x), True), old.select, old.update)
    return dataclasses.replace(problem, operators={**problem.operators, name: new})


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
    def inner(self) -> dict[str, "TrainedAgent"]:
        """The trained agents among its operators, by name."""
        return self._problem.inner

    def _weights(self) -> dict[str, Any]:
        return self.modules | {name: x._weights() for name, x in self.inner.items()}

    @property
    def weights_checksum(self) -> str:
        """Identifies the weights, at every level."""
        return checksum(self._weights())

    def as_operator(
        self,
        step_limit: int,
        select: Callable[[Representation], Any] = everything,
        update: Callable[[Representation, Any], Representation] = replace,
    ) -> Operator:
        """`Agent.as_operator`, for a `Problem`. It stays frozen, and the larger model saves it."""
        operator = self.agent.as_operator(step_limit, select, update)
        function = frozen_function(self.agent, step_limit)
        return dataclasses.replace(operator, function=function, model=self)

    def with_inner(self, name: str, other: "TrainedAgent | Callable[[Any], Any]") -> Self:
        """A copy with one of `inner` replaced, by another or by a function that does its job."""
        require(name in self.inner, f"Its inner agents are {[*self.inner]}, and not {name!r}.")
        kind = self.inner[name].KIND
        fits = kind == other.KIND if isinstance(other, TrainedAgent) else callable(other)
        require(fits, f"{name} must be a {kind}, or a function that JAX can trace.")
        problem = _with_inner(self._problem, name, other)
        return (problem.model or type(self))(problem, self.trained_length, self._modules)

    def trace(self, representation: Any, step_limit: int) -> list[AgentStep]:
        """`Agent.trace`."""
        return self.agent.trace(representation, step_limit)

    @property
    def unprovable(self) -> list[str]:
        """The modules, at any level, that have no `cases`."""
        own = [name for name, module in self._problem.modules.items() if module.cases is None]
        return own + [f"{name}/{x}" for name, inner in self.inner.items() for x in inner.unprovable]

    def count_mistakes(self) -> dict[str, int]:
        """How many of its `cases` each module gets wrong. An inner one is 'agent/module'."""
        require_unforked()
        lacking, modules = ", ".join(self.unprovable), self._problem.modules
        require(not lacking, f"There is no list of every input, or `cases`, for {lacking}.")
        found = {k: int(proof.count_mistakes(x, self._modules[k])) for k, x in modules.items()}
        for name, inner in self.inner.items():
            found |= {f"{name}/{module}": x for module, x in inner.count_mistakes().items()}
        return found

    def _describe(self, module: str | None) -> dict[str, Any]:
        """What `_restore` needs to know of the whole agent, or of one module."""
        return {} if module else {"problem": self._problem.name}

    def _bundle(self) -> Bundle:
        actions = {CONTROLLER: {"actions": [*self._problem.operators]}}
        parts = {
            name: Bundle(
                {"module": name, **actions.get(name, {}), **self._describe(name)},
                flatten_by_name(params),
            )
            for name, params in self.modules.items()
        }
        description = {"kind": self.KIND, "length": self.trained_length, **self._describe(None)}
        return Bundle(description, {}, parts | {k: x._bundle() for k, x in self.inner.items()})

    def save(self, folder: str | Path) -> None:
        """Writes a folder for `fbjax.load`. Each module and inner agent has a folder in it."""
        write_model(folder, self._bundle())

    @classmethod
    def _restore(cls, bundle: Bundle, folder: Path, problem: Any) -> Any:
        require(
            isinstance(problem, Problem),
            f"{folder} holds weights and no code. Open it in Python, with load(..., problem=...).",
        )
        name = bundle.description.get("problem", "")
        require(name == problem.name, f"{folder} was trained on {name!r}, not {problem.name!r}.")
        for name, given in problem.inner.items():  # Its code is needed, and not its weights.
            part = inner_bundle(bundle, folder, name, given.KIND)
            problem = _with_inner(problem, name, TrainedAgent._restore(*part, given._problem))
        modules = read_modules(problem, problem.modules, bundle, folder)
        return (problem.model or TrainedAgent)(problem, bundle.description["length"], modules)
