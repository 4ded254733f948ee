"""Tests the assembled agent on fresh problems."""

import functools
import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fbjax.modular.losses import draw
from fbjax.modular.problem import Problem
from fbjax.modular.trained import TrainedAgent
from fbjax.system import runtime

_log = logging.getLogger(__name__)
CHUNK = 200  # Problems in a test: at the training length, ten times as many.
VALIDATION, TEST = range(2)
_TRACE_LENGTH, _TRACE_STEPS, _TRACE_DRAWS = 4, 40, 8


class Evaluator:
    """Draws its problems from a stream that training does not use."""

    def __init__(self, problem: Problem, trained_length: int, seed: int):
        self._problem, self._trained_length = problem, trained_length
        self._seed = seed
        self._run = runtime.tuned_jit(self._rollout, static_argnums=(0, 1))

    def _rollout(self, reference: bool, room: int, params: Any, seed: Any, length: Any) -> Any:
        problem = self._problem
        agent = problem.teacher(params) if reference else problem.assemble(params)
        starts = draw(problem.sample, jax.random.key(seed), jnp.full(CHUNK, length), room)
        run = agent.run(starts, problem.step_limit(room))
        solved = jax.vmap(problem.solved)(starts, run.representations)
        return jnp.logical_and(run.halted, solved), run.steps

    def score(
        self, params: Any, length: int, count: int, *stream: int, reference: bool = False
    ) -> tuple[float, float]:
        """The share of problems that the agent solves and halts on, and its mean steps."""
        room = max(length, self._trained_length)
        seeds = np.random.SeedSequence([self._seed, length, *stream]).generate_state(count // CHUNK)
        chunks = [self._run(reference, room, params, seed, length) for seed in seeds]
        solved, steps = np.mean(jax.device_get(chunks), axis=(0, 2))
        return float(solved), float(steps)

    def test(self, params: Mapping[str, Any], against_reference: bool) -> dict[str, Any]:
        """Results at every training length, and at four longer ones."""
        longest = self._trained_length
        longer = {longest + 1, longest + 2, longest * 3 // 2, longest * 2}
        counts = dict.fromkeys(sorted({*range(2, longest + 1), *longer}), CHUNK)
        counts[longest] *= 10
        score = functools.partial(self.score, params)
        scores = {n: score(n, count, TEST) for n, count in counts.items()}
        results: dict[str, Any] = {
            "accuracy_by_length": {n: solved for n, (solved, _) in scores.items()},
            "steps_by_length": {n: steps for n, (_, steps) in scores.items()},
            "lists_by_length": counts,
        }
        if against_reference:
            results["reference_steps_by_length"] = {
                n: score(n, count, TEST, reference=True)[1] for n, count in counts.items()
            }
        return results | self._trace(params)

    def _trace(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The longest run on a few short problems, since any one may need no work."""
        problem, show = self._problem, self._problem.show
        room = min(self._trained_length, _TRACE_LENGTH)
        if not show:
            return {}
        agent, limit = problem.assemble(params), min(problem.step_limit(room), _TRACE_STEPS)

        def columns(representation: Any) -> tuple:  # `jit` would sort a dict's keys.
            shown.update(show(representation))
            return tuple(shown.values())

        def record(key: jax.Array) -> Any:
            starts = draw(problem.sample, key, jnp.full(_TRACE_DRAWS, room), room)
            run = agent.run(starts, limit, columns)
            found = jax.vmap(columns)(starts), run.steps, run.actions, run.records
            return jax.tree.map(lambda x: x[run.steps.argmax()], found)

        shown: dict[str, Any] = {}
        first, steps, actions, later = jax.device_get(runtime.jit_once(record)(jax.random.key(0)))
        rows = [["start", *(x.tolist() for x in first)]]
        rows += [[agent.actions[actions[t]], *(x[t].tolist() for x in later)] for t in range(steps)]
        return {"trace": rows, "trace_columns": list(shown)}


class FittedAgent(NamedTuple):
    """What the trainer hands over.

    Attributes:
      outcome: Why training ended.
      provable: Whether every module learned from a teacher that lists its `cases`.
      against_reference: Whether to count the reference's steps too.
    """

    model: TrainedAgent
    evaluator: Evaluator
    outcome: str
    provable: bool
    against_reference: bool

    def score(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The results on fresh problems. The report needs no arrays."""
        results = self.evaluator.test(self.model.modules, self.against_reference)
        results |= {"converged": self.outcome == "converged", "outcome": self.outcome}
        solved = results["accuracy_by_length"][self.model.trained_length]
        if results["converged"] and solved < 0.5:
            _log.warning(
                "Warning: training converged, but the agent solves only %.0f%% of its problems. "
                "Check that `step_limit` leaves room for the halting step, that each `select` "
                "gives inputs like the examples, and that the reference solves the problem.",
                100 * solved,
            )
        return results | ({"mistakes": self.model.count_mistakes()} if self.provable else {}), {}
