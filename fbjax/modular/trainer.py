"""Training an agent, in each of the paper's three regimes."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fbjax.modular import proof, report
from fbjax.modular.checks import check_problem
from fbjax.modular.evaluation import CHUNK, VALIDATION, Evaluator, FittedAgent
from fbjax.modular.learner import Learner, new_learner, update_learner
from fbjax.modular.problem import CONTROLLER, MONOLITHIC, LearnedController, Problem
from fbjax.modular.settings import AgentSettings
from fbjax.modular.trained import TrainedAgent, read_modules
from fbjax.storage.arrays import checksum
from fbjax.storage.models import read_model
from fbjax.system.errors import require
from fbjax.system.paths import local_path
from fbjax.training import sharding
from fbjax.training.checkpoints import Progress
from fbjax.training.run_folder import INNER, check_settings
from fbjax.training.task import DataRecord, Task
from fbjax.training.workflow import run_task

_log = logging.getLogger(__name__)
_LEAST_PATIENCE = 2000

State = tuple[dict[str, Learner], dict[str, Any]]  # The learners, and the frozen modules.


def _params(state: State) -> dict[str, Any]:
    learners, frozen = state
    return frozen | {k: v for learner in learners.values() for k, v in learner.params.items()}


def _with_reward_alone(problem: Problem) -> Problem:
    """The problem, less all that could tell its controller the reference's actions."""
    controller = problem.controller
    require(isinstance(controller, LearnedController), "from_reward needs a LearnedController.")
    assert isinstance(controller, LearnedController)
    controller = dataclasses.replace(controller, examples=None, cases=None)
    return dataclasses.replace(problem, controller=controller, reference=None)


def watch_loss(progress: Progress) -> None:
    """Notes an outcome once a monolithic run's loss has vanished or stalled.

    The loss is noisy, and its records grow rarer as it falls. So the next record may take as many
    steps as the run took to set this one.
    """
    loss, notes = float(np.mean([step["loss"] for step in progress.window])), progress.notes
    if loss < notes.get("least_loss", np.inf):
        notes.update(least_loss=loss, least_at=progress.step)
    if loss < 1e-6:
        notes["outcome"] = "loss below 1e-6"
    elif progress.step - notes["least_at"] >= max(_LEAST_PATIENCE, notes["least_at"]):
        notes["outcome"] = "stalled"


class AgentTask(Task):
    """The task. Its stage names the learners to update.

    Its notes hold the learners that are `done`, and at the end the `outcome`.
    """

    headline = ("stage", "loss", "error")
    settings: AgentSettings

    def __init__(self, settings: AgentSettings, problem: Problem):
        require(isinstance(settings, AgentSettings), "The settings must be AgentSettings.")
        require(isinstance(problem, Problem), "The problem must be a Problem.")
        self.settings, self.steps = settings, settings.steps or None
        self.problem = _with_reward_alone(problem) if settings.from_reward else problem
        for name in settings.modules:
            listed = ", ".join(problem.modules)
            require(name in problem.modules, f"modules must be among {listed}, not {name!r}.")
        self.trained = tuple(x for x in problem.modules if x in (settings.modules or (x,)))
        self.learners = (MONOLITHIC,) if settings.regime == MONOLITHIC else self.trained
        check_problem(self.problem, settings, self.trained)
        self._fingerprint, self._overrides = "", dict[str, Any]()
        self.frozen = self._read_frozen()
        self._facts = {"checksum of init_from": self._fingerprint}
        for name, inner in problem.inner.items():
            self._fingerprint += inner.weights_checksum
            self._facts[f"checksum of the agent {name}"] = inner.weights_checksum
        if settings.TASK == AgentSettings.TASK:  # A built-in problem follows from its settings.
            self._record_problem()
        self.record = DataRecord(self._fingerprint, self._facts, self._overrides)
        self._given = problem
        self._evaluator = Evaluator(problem, settings.lessons.length, settings.seed)

    def _record_problem(self) -> None:
        """All that can be compared of a user's problem, so that no other resumes this run."""
        problem = self.problem
        given = [x for module in problem.modules.values() for x in (module.examples, module.cases)]
        tables = checksum(jax.tree.map(np.asarray, [x for x in given if not callable(x)]))
        self._fingerprint += tables
        self._facts |= {"checksum of the examples and cases": tables}
        self._overrides = {
            "problem": problem.name,
            "operators": [*problem.operators],
            "teacher": "reward" if problem.reward and not problem.reference else "reference",
        }

    def _read_frozen(self) -> dict[str, Any]:
        kept = [name for name in self.problem.modules if name not in self.trained]
        if not self.settings.init_from:
            require(not kept, f"Give init_from, an agent that has {', '.join(kept)}, or train all.")
            return {}
        bundle, folder = read_model(self.settings.init_from)
        require(bundle.parts, f"{self.settings.init_from} is not a modular agent.")
        if not kept and not self.problem.inner:
            _log.warning("Warning: init_from has no effect, as `modules` trains all from scratch.")
        self._fingerprint = checksum({k: dict(x.arrays) for k, x in bundle.parts.items()})
        return read_modules(self.problem, kept, bundle, folder)

    def initial_state(self, key: jax.Array) -> State:
        problem = self.problem

        def fresh(key: jax.Array) -> dict[str, Learner]:
            split = jax.random.split(key, len(problem.modules))
            keys = dict(zip(problem.modules, split, strict=True))
            params = {name: problem.initial_params(name, keys[name]) for name in self.trained}
            own = {name: {name: params[name]} for name in params} | {MONOLITHIC: params}
            return {x: new_learner(problem, self.settings, x, own[x]) for x in self.learners}

        return jax.jit(fresh)(key), self.frozen

    def trained_arrays(self, state: State) -> Any:
        return _params(state)

    def batches(self, start: int) -> Iterator[tuple[()]]:
        return itertools.repeat(())  # Problems are made on the device.

    def goes_on(self, results: Mapping[str, Any]) -> bool:
        return self._has_more_time(results["outcome"], results["train_seconds"])

    def _has_more_time(self, outcome: str | None, seconds: float) -> bool:
        return outcome == "time limit" and seconds < self.settings.time_limit

    def stage(self, progress: Progress) -> tuple[str, ...] | None:
        if self._has_more_time(progress.notes.get("outcome"), progress.seconds):
            del progress.notes["outcome"]
        if "outcome" in progress.notes or (self.steps and progress.step >= self.steps):
            return None
        return self._active(progress)

    def _active(self, progress: Progress) -> tuple[str, ...]:
        if self.settings.regime == "modular":
            return (self.learners[progress.notes.get("done", 0)],)
        return self.learners

    def train_step(
        self, stage: tuple[str, ...], state: State, batch: Any, key: jax.Array
    ) -> tuple[State, dict[str, jax.Array]]:
        (learners, frozen), metrics = state, {}
        for name, own_key in zip(stage, jax.random.split(key, len(stage)), strict=True):
            learner, metrics[name] = update_learner(
                self.problem, self.settings, name, learners[name], _params(state), own_key
            )
            learners = learners | {name: learner}
        return (learners, frozen), {
            **metrics.get(CONTROLLER, {}),  # For its reward.
            "loss": jnp.stack([own["loss"] for own in metrics.values()]).sum(),
            "gradient": jnp.stack([own["gradient"] for own in metrics.values()]).mean(),
            **{f"loss/{name}": own["loss"] for name, own in metrics.items()},
        }

    def _validation_error(self, state: State, progress: Progress) -> float:
        params, length = jax.device_get(_params(state)), self.settings.lessons.length
        return 1 - self._evaluator.score(params, length, 2 * CHUNK, VALIDATION, progress.step)[0]

    def evaluate(self, state: State, progress: Progress) -> dict[str, Any]:
        settings, notes, active = self.settings, progress.notes, self._active(progress)
        learners = jax.device_get([state[0][name] for name in active])
        error = max(float(learner.error) for learner in learners)
        if settings.regime == "staged":
            error = self._validation_error(state, progress)
            converged = error < settings.tolerance
        elif settings.regime == MONOLITHIC:
            converged = bool(learners[0].settled)
            watch_loss(progress)
        else:
            if learners[0].settled > settings.settle_steps and self._proved(state, active[0]):
                notes["done"] = notes.get("done", 0) + 1
            converged = notes.get("done") == len(self.learners)
        if converged:
            notes["outcome"] = "converged"
        elif progress.seconds >= settings.time_limit:
            notes["outcome"] = "time limit"
        return {
            "stage": active[0] if settings.regime == "modular" else settings.regime,
            "error": error,
            "unsaturated": max(float(learner.averages.unsaturated) for learner in learners),
            "gradient_deviation": float(np.std([step["gradient"] for step in progress.window])),
        }

    def _proved(self, state: State, name: str) -> bool:
        """A module that has `cases` is not done until it is right on them all."""
        module, params = self.problem.modules[name], jax.device_get(_params(state)[name])
        return module.cases is None or not proof.count_mistakes(module, params)

    def finish(self, state: State, progress: Progress) -> FittedAgent:
        problem, params = self._given, jax.device_get(_params(state))
        model = (problem.model or TrainedAgent)(problem, self.settings.lessons.length, params)
        outcome = progress.notes.get("outcome", "step limit")
        provable = not (model.unprovable or self.settings.from_reward)
        compared = self.settings.from_reward and bool(problem.reference)
        return FittedAgent(model, self._evaluator, outcome, provable, compared)

    def load_model(self, folder: Path) -> TrainedAgent:
        return TrainedAgent._restore(*read_model(folder), self._given)


def train_agent(settings: AgentSettings, problem: Problem, workdir: str | Path) -> dict[str, Any]:
    """Trains or resumes, tests on fresh problems, fills `workdir` and returns the results."""
    return run_task(AgentTask(settings, problem), workdir, report)


def inner_folder(settings: AgentSettings, workdir: str | Path, name: str) -> Path:
    """Where to train an agent that this run will be built from, if `workdir` is free for it."""
    sharding.on_primary(check_settings, folder := local_path(workdir), settings)
    return folder / INNER / name
