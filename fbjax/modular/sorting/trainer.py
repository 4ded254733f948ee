"""Training a sorter, in each of the paper's three regimes."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fbjax import runtime
from fbjax.errors import require
from fbjax.modular.sorting import proof, report
from fbjax.modular.sorting.designs import MODULES, assemble, initial_params
from fbjax.modular.sorting.learner import (
    MONOLITHIC,
    Learner,
    SorterSettings,
    new_learner,
    update_learner,
)
from fbjax.modular.sorting.reference import most_steps
from fbjax.modular.sorting.sorter import Sorter
from fbjax.modular.sorting.tape import DIGITS, Tape
from fbjax.saved_models import load_as
from fbjax.training import loop
from fbjax.training.checkpoints import Progress
from fbjax.training.task import Task

_CHUNK = 200  # Lists in a test: at the training length, ten times as many.
_STALLED_STEPS = 2000  # Monolithic training gives up if its loss sets no record for this long.
_VALIDATION, _TEST = range(2)

State = tuple[dict[str, Learner], dict[str, Any]]  # The learners, and the frozen modules.


def _params(state: State) -> dict[str, Any]:
    learners, frozen = state
    return frozen | {k: v for learner in learners.values() for k, v in learner.params.items()}


class Sorting(Task):
    """The task. Its stage names the learners to update.

    Its notes hold the learners that are `done`, and at the end the `outcome`.
    """

    name = "sorting"
    report = report
    headline = ("stage", "loss", "error")
    settings: SorterSettings

    def __init__(self, settings: SorterSettings):
        self.settings, self.lessons = settings, settings.lessons
        self.steps = settings.steps or None
        self.learners = (MONOLITHIC,) if settings.regime == MONOLITHIC else settings.modules
        self.parent = load_as(Sorter, settings.init_from) if settings.init_from else None
        if self.parent:
            self.fingerprint = self.parent.weights_checksum
            design, goal = self.parent.design, self.parent.goal
            require(design == self.lessons.design, f"{settings.init_from} has design={design}.")
            require(
                goal == self.lessons.goal or "controller" in settings.modules,
                f"The controller of {settings.init_from} has goal={goal}. Train a new one.",
            )
        self._run = runtime.tuned_jit(self._rollout)

    def initial_state(self, key: jax.Array) -> State:
        def fresh(key: jax.Array) -> dict[str, Learner]:
            keys = dict(zip(MODULES, jax.random.split(key, len(MODULES)), strict=True))
            params = {
                name: initial_params(self.lessons.design, name, keys[name])
                for name in self.settings.modules
            }
            return {
                name: new_learner(
                    self.settings, name, params if name == MONOLITHIC else {name: params[name]}
                )
                for name in self.learners
            }

        kept = self.parent.modules if self.parent else {}
        frozen = {name: kept[name] for name in kept if name not in self.settings.modules}
        return jax.jit(fresh)(key), frozen

    def batches(self, start: int) -> Iterator[tuple[()]]:
        return itertools.repeat(())  # Lists are made on the device.

    def stage(self, progress: Progress) -> tuple[str, ...] | None:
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
                self.settings, name, learners[name], frozen, own_key
            )
            learners = learners | {name: learner}
        return (learners, frozen), {
            "loss": sum(jnp.asarray(own["loss"]) for own in metrics.values()),  # type: ignore[dict-item]
            "gradient": jnp.stack([own["gradient"] for own in metrics.values()]).mean(),
            **{f"loss/{name}": own["loss"] for name, own in metrics.items()},
        }

    def _rollout(self, params: dict[str, Any], values: jax.Array) -> tuple[jax.Array, jax.Array]:
        agent = assemble(self.lessons.design, params)
        run = agent.run(jax.vmap(Tape.of)(values), most_steps(values.shape[1] - 1))
        return run.representations.digits.argmax(-1), run.halted

    def accuracy(self, state: State, length: int, count: int, *draw: int) -> float:
        """The share of fresh lists on which the assembled agent halts with the exact answer."""
        random = np.random.RandomState([self.settings.seed, length, *draw])
        params, right = jax.device_get(_params(state)), 0
        for lists in random.randint(0, DIGITS, (count // _CHUNK, _CHUNK, length)):
            nulls = max(length, self.lessons.length) + 1 - length
            digits, halted = self._run(
                params, np.pad(lists, [(0, 0), (0, nulls)], constant_values=-1)
            )
            wanted = np.sort(lists) if self.lessons.goal == "sort" else lists[:, ::-1]
            right += int(((np.asarray(digits)[:, :length] == wanted).all(-1) & halted).sum())
        return right / count

    def evaluate(self, state: State, progress: Progress) -> dict[str, Any]:
        settings, notes, active = self.settings, progress.notes, self._active(progress)
        learners = jax.device_get([state[0][name] for name in active])
        error = max(float(learner.error) for learner in learners)
        if settings.regime == "staged":
            error = 1 - self.accuracy(
                state, self.lessons.length, 2 * _CHUNK, _VALIDATION, progress.step
            )
            converged = error < settings.tolerance
        elif settings.regime == MONOLITHIC:
            converged = bool(learners[0].settled)
            self._watch_loss(progress)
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
        }

    def _proved(self, state: State, module: str) -> bool:
        """A local module is not done until it is right on every input."""
        if self.lessons.design != "local":
            return True
        return not proof.count_mistakes(jax.device_get(_params(state)), self.lessons.goal)[module]

    def _watch_loss(self, progress: Progress) -> None:
        loss = float(np.mean([step["loss"] for step in progress.window]))
        if loss < progress.notes.get("least_loss", np.inf):
            progress.notes.update(least_loss=loss, least_at=progress.step)
        if loss < 1e-6:
            progress.notes["outcome"] = "loss below 1e-6"
        elif progress.step - progress.notes["least_at"] >= _STALLED_STEPS:
            progress.notes["outcome"] = "stalled"

    def finish(self, state: State, progress: Progress) -> tuple[Sorter, dict, dict]:
        lessons, longest = self.lessons, self.lessons.length
        sorter = Sorter(lessons.design, lessons.goal, longest, jax.device_get(_params(state)))
        longer = {longest + 1, longest + 2, longest * 3 // 2, longest * 2}
        counts = dict.fromkeys(sorted({*range(2, longest), longest, *longer}), _CHUNK)
        counts[longest] *= 10
        outcome, example = progress.notes.get("outcome", "step limit"), [3, 9, 5, 4][:longest]
        results = {
            "accuracy_by_length": {n: self.accuracy(state, n, k, _TEST) for n, k in counts.items()},
            "lists_by_length": counts,
            "converged": outcome == "converged",
            "outcome": outcome,
            "trace": [("start", example, 0, 1), *sorter.trace(example)[: most_steps(len(example))]],
        }
        if lessons.design == "local":
            results["mistakes"] = sorter.count_mistakes()
        return sorter, results, {}

    def load_model(self, folder: Path) -> Sorter:
        return load_as(Sorter, folder)


def train_sorter(settings: SorterSettings, workdir: str | Path) -> dict[str, Any]:
    """Trains or resumes, tests on fresh lists, fills `workdir` and returns the results."""
    return loop.train(Sorting(settings), workdir)
