"""The paper's general architecture: a controller that picks among operators.

A representation of the environment is any tree of arrays. Operators and controllers are written
for one representation, as pure functions that JAX can trace; the agent batches them. A network
is such a function once its weights are bound: `functools.partial(module.apply, variables)`.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import lax

from fbjax.system.errors import NotHaltedError, require
from fbjax.system.forks import require_unforked

Representation = Any


def everything(representation: Representation) -> Representation:
    """The default selective input."""
    return representation


def replace(representation: Representation, output: Any) -> Representation:
    """The default selective update."""
    return output


@dataclasses.dataclass(frozen=True)
class Operator:
    """Figure 2: selective input, function, selective update.

    Attributes:
      function: Maps the selected input to an output.
      select: Picks the input from the representation. By default, all of it.
      update: Writes the output into the representation. By default, it replaces it.
      succeeded: Judges the output. An agent whose operator fails stops without a result.
    """

    function: Callable[[Any], Any]
    select: Callable[[Representation], Any] = everything
    update: Callable[[Representation, Any], Representation] = replace
    succeeded: Callable[[Any], Any] = lambda output: True

    def attempt(self, representation: Representation) -> tuple[Representation, jax.Array]:
        """The next representation, and whether the function succeeded."""
        output = self.function(self.select(representation))
        return self.update(representation, output), jnp.asarray(self.succeeded(output))

    def __call__(self, representation: Representation) -> Representation:
        """The next representation."""
        return self.attempt(representation)[0]


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentOperator(Operator):
    """A whole agent as an operator. Its function gives the last representation, and `halted`.

    Attributes:
      model: The `TrainedAgent`, if it is one. A larger model saves and proves it.
    """

    agent: "Agent"
    step_limit: int
    model: Any = None


@dataclasses.dataclass(frozen=True)
class Controller:
    """A digestor and a policy.

    Attributes:
      policy: Maps (memory, embedding) to (memory, scores). There is a score for each of the
        agent's operators in order, and a last one for halting.
      digest: Maps a representation to an embedding of fixed size.
      memory: The policy's memory at the start.
    """

    policy: Callable[[Any, Any], tuple[Any, jax.Array]]
    digest: Callable[[Representation], Any] = everything
    memory: Any = ()


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Names:
    """Text that can pass through `jit`."""

    actions: tuple[str, ...]


class Run(NamedTuple):
    """What an agent did with a batch of N problems.

    Attributes:
      representations: The last ones. They are results only where `halted`.
      halted: [N], whether the controller chose to halt within the step limit.
      steps: [N], the actions taken, with the halting one.
      actions: [N, step limit], indices into `Agent.actions`. Past `steps`, they repeat the halt.
      records: [N, step limit, ...], what `record` made of the representation after each step.
      failed: [N], whether an operator failed. It was then the last action taken.
    """

    representations: Representation
    halted: jax.Array
    steps: jax.Array
    actions: jax.Array
    records: Any
    failed: jax.Array
    names: "_Names"

    def results(self) -> Representation:
        """The last representations, provided that every problem has one."""
        causes, of_all = [], f"of {len(self.halted)} problems"
        if failures := int(self.failed.sum()):
            first = int(self.failed.argmax())
            name = self.names.actions[int(self.actions[first, self.steps[first] - 1])]
            causes.append(
                f"An operator failed on {failures} {of_all}: first {name!r}, at step "
                f"{self.steps[first]} of problem {first}."
            )
        if unfinished := int((~self.halted & ~self.failed).sum()):
            limit = self.actions.shape[1]
            causes.append(
                f"The agent did not halt within {limit:,} steps on {unfinished} {of_all}."
            )
        if causes:
            raise NotHaltedError(f"{' '.join(causes)} So there is no result.")
        return self.representations


class AgentStep(NamedTuple):
    """An action's name, the representation after it, and the steps of an agent that it ran."""

    action: str
    representation: Representation
    inner: list["AgentStep"]


class _RolloutState(NamedTuple):
    """One problem on its way."""

    representation: Representation
    memory: Any
    running: jax.Array
    halted: jax.Array
    steps: jax.Array


def _first(tree: Any) -> Any:
    return jax.tree.map(lambda x: x[0], tree)


def _repeated(tree: Any, count: int) -> Any:
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *jnp.shape(x))), tree)


@dataclasses.dataclass(frozen=True, eq=False)
class Agent:
    """Figure 1's perception-action loop."""

    operators: Mapping[str, Operator]
    controller: Controller

    @property
    def actions(self) -> tuple[str, ...]:
        """The operators' names, then the paper's name for halting."""
        return (*self.operators, "EOP")

    def apply(
        self, action: jax.Array, representation: Representation, mapped: bool = False
    ) -> tuple[Any, jax.Array]:
        """`Operator.attempt` of the chosen operator. Halting changes nothing.

        Under `vmap`, say that it is `mapped`. Every operator runs there in any case, and a
        `switch` would also copy each one's weights for every problem.
        """
        chex.assert_shape(action, ())
        chex.assert_type(action, int)
        attempts = [each.attempt for each in (*self.operators.values(), Operator(everything))]
        if not mapped:
            return lax.switch(action, attempts, representation)
        results = (attempt(representation) for attempt in attempts)
        return jax.tree.map(lambda *each: lax.select_n(action, *each), *results)

    def _apply_in_place(self, action: jax.Array, representation: Representation) -> tuple:
        """`apply`, with each operator in a loop that runs once or not at all.

        XLA copies every array that passes through a `switch`, and none that passes through a loop.
        """

        def once(operator: Operator, state: tuple) -> tuple:
            return False, operator.attempt(state[1][0])

        result = representation, jnp.array(True)
        for index, operator in enumerate(self.operators.values()):
            body = functools.partial(once, operator)
            _, result = lax.while_loop(lambda state: state[0], body, (action == index, result))
        return result

    def _step(self, state: _RolloutState, apply: Callable) -> tuple[_RolloutState, jax.Array]:
        embedding = self.controller.digest(state.representation)
        memory, scores = self.controller.policy(state.memory, embedding)
        halt = len(self.operators)
        require(
            scores.shape == (halt + 1,),
            f"The policy must score {', '.join(self.actions)}, but gives shape {scores.shape}.",
        )
        action = jnp.where(state.running, scores.argmax(), halt)
        representation, succeeded = apply(action, state.representation)
        chex.assert_trees_all_equal_shapes(representation, state.representation)
        chex.assert_shape(succeeded, ())
        halted = state.halted | (state.running & (action == halt))
        running = state.running & ~halted & succeeded
        return _RolloutState(
            representation, memory, running, halted, state.steps + state.running
        ), action

    def _run(self, representations: Representation, limit: int, record: Callable | None) -> Run:
        count = len(jax.tree.leaves(representations)[0])

        def advance(states: _RolloutState) -> tuple[_RolloutState, jax.Array]:
            if count == 1:  # Under `vmap` every operator runs, and one's result is kept.
                return _repeated(self._step(_first(states), self.apply), 1)
            mapped = functools.partial(self.apply, mapped=True)
            return jax.vmap(lambda state: self._step(state, mapped))(states)

        def rest(states: _RolloutState) -> tuple[_RolloutState, jax.Array]:
            return states, jnp.full(count, len(self.operators), int)

        def step(states: _RolloutState, _: None) -> tuple[_RolloutState, Any]:
            states, actions = lax.cond(states.running.any(), advance, rest, states)
            return states, (actions, record and jax.vmap(record)(states.representation))

        start = _repeated((self.controller.memory, True, False, jnp.int32(0)), count)
        last, history = lax.scan(step, _RolloutState(representations, *start), length=limit)
        actions, records = jax.tree.map(lambda x: x.swapaxes(0, 1), history)
        failed, names = ~last.running & ~last.halted, _Names(self.actions)
        return Run(last.representation, last.halted, last.steps, actions, records, failed, names)

    @functools.cached_property
    def _jitted_run(self) -> Any:
        return jax.jit(self._run, static_argnums=(1, 2))

    def run(
        self,
        representations: Representation,
        step_limit: int,
        record: Callable[[Representation], Any] | None = None,
    ) -> Run:
        """Runs on a batch, the first axis of every array, until each halts or time runs out."""
        require(step_limit >= 1, f"step_limit must be at least 1, not {step_limit}.")
        require_unforked()
        return self._jitted_run(representations, step_limit, record)

    def _start(self, representation: Representation) -> _RolloutState:
        flags = jnp.array(True), jnp.array(False)
        return _RolloutState(representation, self.controller.memory, *flags, jnp.int32(0))

    def _loop(self, representation: Representation, limit: Any) -> tuple[_RolloutState, Any]:
        return lax.while_loop(
            lambda pair: pair[0].running & (pair[0].steps < limit),
            lambda pair: self._step(pair[0], self._apply_in_place),
            (self._start(representation), jnp.int32(0)),
        )

    @functools.cached_property
    def _jitted_solve(self) -> Any:
        return jax.jit(self._loop)

    def solve(self, representation: Representation, step_limit: int) -> Representation:
        """The result of one problem, or a `NotHaltedError`.

        It keeps no history and updates arrays in place, so a step costs only what its operator
        reads and writes. Unlike `run`, it cannot be traced by `jit` or `grad`.
        """
        require(step_limit >= 1, f"step_limit must be at least 1, not {step_limit}.")
        require_unforked()
        last, action = self._jitted_solve(representation, min(step_limit, 2**31 - 1))
        if last.running:
            raise NotHaltedError(
                f"The agent did not halt within {step_limit:,} steps. So there is no result."
            )
        if not last.halted:
            raise NotHaltedError(
                f"The operator {self.actions[action]!r} failed at step {last.steps}. So there is "
                "no result."
            )
        return last.representation

    @functools.cached_property
    def _jitted_step(self) -> Any:
        return jax.jit(functools.partial(self._step, apply=self.apply))

    def trace(self, representation: Representation, step_limit: int) -> list[AgentStep]:
        """Each step on one problem, as NumPy arrays. It ends in 'EOP' if the agent halts."""
        require_unforked()
        state, steps = self._start(jax.tree.map(jnp.asarray, representation)), list[AgentStep]()
        while state.running and len(steps) < step_limit:
            before, (state, action) = state.representation, self._jitted_step(state)
            operator, inner = self.operators.get(name := self.actions[action]), []
            if isinstance(operator, AgentOperator):
                inner = operator.agent.trace(operator.select(before), operator.step_limit)
            steps.append(AgentStep(name, jax.device_get(state.representation), inner))
        return steps

    def as_operator(
        self,
        step_limit: int,
        select: Callable[[Representation], Any] = everything,
        update: Callable[[Representation, Any], Representation] = replace,
    ) -> AgentOperator:
        """Wraps this agent for use in another. If it has no result, the operator fails."""
        require(step_limit >= 1, f"step_limit must be at least 1, not {step_limit}.")

        def function(problem: Representation) -> tuple[Representation, jax.Array]:
            return _first(self.run(_repeated(problem, 1), step_limit)[:2])

        return AgentOperator(
            function,
            select,
            lambda outer, result: update(outer, result[0]),
            lambda result: result[1],
            agent=self,
            step_limit=step_limit,
        )


def frozen_function(agent: Agent, step_limit: int) -> Callable[[Representation], tuple]:
    """The function of `as_operator`, for weights that take no gradient.

    It stops when the agent does, and not at the limit. Only a gradient needs the slower scan.
    """

    @jax.custom_jvp
    def function(problem: Representation) -> tuple[Representation, jax.Array]:
        last, _ = agent._loop(problem, min(step_limit, 2**31 - 1))
        return last.representation, last.halted

    function.defjvp(functools.partial(jax.jvp, agent.as_operator(step_limit).function))
    return function
