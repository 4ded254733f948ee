"""Refuses a problem that cannot be taught as asked, before any training."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fbjax.modular.losses import draw
from fbjax.modular.problem import CONTROLLER, MONOLITHIC, LearnedOperator, Problem
from fbjax.modular.settings import AgentSettings
from fbjax.system.errors import DataError, require


def _layout(tree: Any) -> Any:
    return jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", tree)


def _check_table(name: str, table: Any) -> None:
    arrays = isinstance(table, tuple) and len(table) == 2
    if not (arrays and all(np.ndim(column) for column in jax.tree.leaves(table))):
        raise DataError(f"{name} must be a tuple of arrays, (inputs, targets).")
    rows = {len(column) for column in jax.tree.leaves(table)}
    if len(rows) != 1 or 0 in rows:
        raise DataError(f"{name} must have as many inputs as targets, and has {sorted(rows)}.")


def _check_examples(name: str, module: Any, source: Any, params: Any, room: int) -> None:
    def example(key: jax.Array, params: Any) -> tuple[jax.Array, jax.Array]:
        selected, target = jax.tree.map(lambda x: x[0], draw(source, key, jnp.array([2]), room))
        return module.logits(params, selected), target

    logits, target = jax.eval_shape(example, jax.random.key(0), params)
    classes = module.output == "class"
    wanted = logits.shape[:-1] if classes else logits.shape
    if target.shape != wanted or (classes and jnp.issubdtype(target.dtype, jnp.floating)):
        raise DataError(
            f"{name} need {'integer ' * classes}targets of shape {wanted} each, since the network "
            f"gives {logits.shape} and `output` is {module.output!r}. They are {_layout(target)}."
        )
    if module.output != "real" and not callable(source):
        most, targets = logits.shape[-1] - 1 if classes else 1, np.asarray(source[1])
        if not ((targets >= 0) & (targets <= most)).all():
            raise DataError(f"{name} need targets from 0 to {most}.")


def _check_teacher(problem: Problem, settings: AgentSettings, trained: tuple[str, ...]) -> None:
    require(problem.reward or not settings.from_reward, "from_reward needs a problem's `reward`.")
    if settings.regime == MONOLITHIC:
        require(not settings.from_reward, "A reward cannot train end to end. Use another regime.")
        require(
            CONTROLLER in problem.modules and problem.reference and problem.end_loss,
            "Training end to end needs a LearnedController, a `reference` and an `end_loss`.",
        )
    if CONTROLLER in trained:
        require(
            problem.reference or problem.reward or problem.modules[CONTROLLER].examples is not None,
            "Nothing teaches the controller. Give the problem a `reference` or a `reward`.",
        )
    if settings.regime == MONOLITHIC or settings.lessons.window:
        inexact = [
            k for k, x in problem.modules.items() if isinstance(x, LearnedOperator) and not x.exact
        ]
        require(
            not inexact,
            f"A window, or training end to end, needs `exact` code for {', '.join(inexact)}.",
        )


def check_problem(problem: Problem, settings: AgentSettings, trained: tuple[str, ...]) -> None:
    """Traces each part once, and computes nothing."""
    _check_teacher(problem, settings, trained)
    key, room = jax.random.key(0), settings.lessons.length
    params = {
        name: jax.eval_shape(functools.partial(problem.initial_params, name), key)
        for name in problem.modules
    }
    for name, module in problem.modules.items():
        longer = jax.eval_shape(functools.partial(problem.initial_params, name, room=2 * room), key)
        require(
            _layout(longer) == _layout(params[name]),
            f"The weights of {name} depend on `room`, so it cannot meet a longer problem. Give it "
            "an input of fixed size, or a network that scans.",
        )
        for kind in ("examples", "cases"):
            if (source := getattr(module, kind)) is None:
                continue
            if kind == "cases" or not callable(source):
                _check_table(f"The {kind} of {name}", source)
            _check_examples(f"The {kind} of {name}", module, source, params[name], room)

    def outputs(key: jax.Array, params: Any) -> tuple[Any, dict[str, Any]]:
        start = problem.sample(key, jnp.int32(2), room)
        exact = {f"{k} (exact)": x for k, x in problem.bind_operators(params, exact=True).items()}
        operators = (problem.bind_operators(params) | exact).items()
        return start, {name: operator(start) for name, operator in operators}

    start, results = _layout(jax.eval_shape(outputs, key, params))
    for name, result in results.items():
        require(result == start, f"The operator {name} must return {start}, but gives {result}.")

    def scalars(key: jax.Array, params: Any) -> dict[str, Any]:
        starts = draw(problem.sample, key, jnp.array([2]), room)
        problem.assemble(params).run(starts, 1, problem.show)
        x, halt = problem.sample(key, jnp.int32(2), room), jnp.int32(problem.halt)
        x = problem.noise(key, x) if problem.noise else x
        arguments = {"solved": (x, x), "reference": (x, halt), "reward": (x, halt, x)}
        calls = ((k, getattr(problem, k), y) for k, y in (arguments | {"end_loss": (x, x)}).items())
        return {name: jnp.asarray(function(*given)) for name, function, given in calls if function}

    for name, value in jax.eval_shape(scalars, key, params).items():
        require(not value.shape, f"`{name}` must give one value, but gives shape {value.shape}.")
