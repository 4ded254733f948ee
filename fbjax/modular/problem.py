"""What a user supplies to teach an agent: its modules, its problems, and a teacher.

Every function here is written for one problem, and must be one that JAX can trace.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from fbjax.modular.agent import (
    Agent,
    AgentOperator,
    Controller,
    Operator,
    Representation,
    everything,
    replace,
)
from fbjax.system.errors import require

CONTROLLER = "controller"
MONOLITHIC = "monolithic"
_OUTPUTS = {"class": nn.softmax, "bits": nn.sigmoid, "real": everything}

Table = tuple[Any, Any]  # Inputs and targets, with a row for each example.
Sampler = Callable[[jax.Array, jax.Array, int], Any]  # (key, length, room), as `Problem.sample`.


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class LearnedOperator:
    """An operator whose function is a network. The selective parts are ordinary code.

    Attributes:
      network: Maps the selected input to logits, or to real values.
      examples: A table `(inputs, targets)`, or a function that draws one `(input, target)` and
        is called like `Problem.sample`.
      select: Picks the input from the representation. By default, all of it.
      update: Writes the output into the representation. By default, it replaces it.
      output: 'class': the last axis is a choice, targets are integers, and `update` gets a
        softmax. 'bits': targets are 0 or 1, and `update` gets sigmoids. 'real': `update` gets
        the network's values, which count as right within 0.1 of their targets.
      cases: A table of every input that it can ever be given. The modular regime then trains
        until all are right.
      exact: The whole operator as ordinary code, if you have it. The reference policy then
        demonstrates with this, and not with the network.
    """

    network: nn.Module
    examples: Table | Sampler
    select: Callable[[Representation], Any] = everything
    update: Callable[[Representation, jax.Array], Representation] = replace
    output: str = "class"
    cases: Table | None = None
    exact: Callable[[Representation], Representation] | None = None

    def __post_init__(self) -> None:
        listed = ", ".join(_OUTPUTS)
        require(self.output in _OUTPUTS, f"output must be one of {listed}, not {self.output!r}.")

    def init(self, key: jax.Array, representation: Representation) -> Any:
        """Untrained variables."""
        return self.network.init(key, self.select(representation))

    def logits(self, params: Any, selected: Any) -> Any:
        """Runs the network."""
        return self.network.apply({"params": params}, selected)

    def bind(self, params: Any) -> Operator:
        """The operator that these weights give."""
        activate = _OUTPUTS[self.output]
        return Operator(lambda x: activate(self.logits(params, x)), self.select, self.update)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class LearnedController:
    """A controller whose policy is a network. It scores each operator in order, then halting.

    Attributes:
      network: Without `memory`, it maps `(observation, previous action)` to logits. The first
        step's previous action is the halting one. With `memory`, it is a recurrent cell, from
        `(memory, observation)` to `(memory, logits)`. If it has a method `embed`, observations
        pass through that first, which in training takes all the steps at once.
      digest: Maps a representation to an observation. By default, it is all of it.
      memory: The cell's memory at the start.
      examples: Single steps `((observation, previous action), action)` to learn from, in place
        of the reference policy's traces. Given as for `LearnedOperator`. It needs no `memory`.
      cases: A table of every such step, as for `LearnedOperator`. Give `examples` too if it has
        steps that the reference's traces never reach.
    """

    network: nn.Module
    digest: Callable[[Representation], Any] = everything
    memory: Any = None
    examples: Table | Sampler | None = None
    cases: Table | None = None
    output = "class"

    def __post_init__(self) -> None:
        require(
            self.memory is None or (self.examples is None and self.cases is None),
            "A controller with memory learns from whole traces. It takes no examples or cases.",
        )

    def _embed(self, network: Any, observation: Any) -> Any:
        is_method = callable(getattr(type(self.network), "embed", None))  # And not a layer.
        return network.embed(observation) if is_method else observation

    def _decide(self, network: Any, memory: Any, embedding: Any, previous: Any) -> Any:
        if self.memory is None:
            return None, network(embedding, previous)
        return network(memory, embedding)

    def _step(self, network: Any, memory: Any, observation: Any, previous: Any) -> Any:
        return self._decide(network, memory, self._embed(network, observation), previous)

    def _bound(self, method: Callable, params: Any) -> Any:
        return functools.partial(nn.apply(method, self.network), {"params": params})

    def init(self, key: jax.Array, representation: Representation) -> Any:
        """Untrained variables."""
        inputs = self.memory, self.digest(representation), jnp.int32(0)
        return nn.init(self._step, self.network)(key, *inputs)

    def step(self, params: Any, memory: Any, observation: Any, previous: jax.Array) -> Any:
        """The next memory, and the logits."""
        return self._bound(self._step, params)(memory, observation, previous)

    def logits(self, params: Any, example: tuple[Any, jax.Array]) -> jax.Array:
        """`step` from the starting memory."""
        return self.step(params, self.memory, *example)[1]

    def follow(self, params: Any, memory: Any, observations: Any, previous: jax.Array) -> Any:
        """`step` along observations that are known beforehand, on the first axis."""
        if self.memory is None:
            return jax.vmap(functools.partial(self.step, params, None))(observations, previous)
        embeddings = jax.vmap(self._bound(self._embed, params))(observations)
        decide = self._bound(self._decide, params)
        return jax.lax.scan(lambda memory, x: decide(memory, x, None), memory, embeddings)

    def bind(self, params: Any, halt: int) -> Controller:
        """The controller that these weights give. It takes its best action."""
        embed, decide = self._bound(self._embed, params), self._bound(self._decide, params)

        def policy(memory: Any, embedding: Any) -> tuple[Any, jax.Array]:
            if self.memory is not None:
                return decide(memory, embedding, None)
            _, logits = decide(None, embedding, memory)
            return logits.argmax().astype(jnp.int32), logits

        memory = jnp.int32(halt) if self.memory is None else self.memory
        return Controller(policy, lambda x: embed(self.digest(x)), memory)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Problem:
    """A kind of problem, and the agent that is to learn it. An action is an operator's index.

    Attributes:
      operators: By name. An ordinary `Operator` is used as it is, and so is the `as_operator` of a
        trained agent.
      controller: An ordinary `Controller` is used as it is.
      sample: `(key, length, room)` to the representation of a random problem. `length` is traced,
        from 2 to `room`. `room` is a Python int, so make the arrays' shapes from that.
      step_limit: `room` to the most actions that may be taken, with the halting one.
      solved: `(first, last representation)` to whether the last holds a right answer.
      reference: A policy to imitate, from `(representation, previous action)` to the action.
      reward: `(representation, action, next representation)` to a number. It teaches the
        controller if there is no reference, or with the setting `from_reward`.
      end_loss: `(first, last representation)` to a loss, which training end to end needs.
      noise: `(key, representation)` to a blurred one, for the reference's traces.
      show: A representation to a dict of small arrays, for a trace in the report.
      name: If given, a run or a model refuses a problem of another name.
      model: `(problem, trained length, weights)` to the model, for a subclass of `TrainedAgent`.
    """

    operators: Mapping[str, LearnedOperator | Operator]
    controller: LearnedController | Controller
    sample: Sampler
    step_limit: Callable[[int], int]
    solved: Callable[[Representation, Representation], Any]
    reference: Callable[[Representation, jax.Array], Any] | None = None
    reward: Callable[[Representation, jax.Array, Representation], Any] | None = None
    end_loss: Callable[[Representation, Representation], jax.Array] | None = None
    noise: Callable[[jax.Array, Representation], Representation] | None = None
    show: Callable[[Representation], Mapping[str, Any]] | None = None
    name: str = ""
    model: Callable[["Problem", int, Mapping[str, Any]], Any] | None = None

    def __post_init__(self) -> None:
        for name, operator in self.operators.items():
            require(
                isinstance(operator, LearnedOperator | Operator),
                f"The operator {name!r} must be a LearnedOperator or an Operator.",
            )
            require(  # It names a folder.
                isinstance(name, str) and name.isascii() and name.isidentifier(),
                f"An operator's name takes letters, digits and _, like a variable's: {name!r}.",
            )
            require(
                name.lower() not in (CONTROLLER, MONOLITHIC, "eop"),
                f"{name!r} is reserved. Give the operator another name.",
            )
        require(
            isinstance(self.controller, LearnedController | Controller),
            "The controller must be a LearnedController or a Controller.",
        )
        require(self.modules, "Nothing can be learned: no operator or controller has a network.")

    @property
    def halt(self) -> int:
        """The halting action."""
        return len(self.operators)

    @property
    def modules(self) -> dict[str, Any]:
        """The parts that have weights, by name. The controller is last."""
        parts = {**self.operators, CONTROLLER: self.controller}.items()
        return {k: x for k, x in parts if isinstance(x, LearnedOperator | LearnedController)}

    @property
    def inner(self) -> dict[str, Any]:
        """The trained agents among the operators, by name."""
        operators = self.operators.items()
        return {k: x.model for k, x in operators if isinstance(x, AgentOperator) and x.model}

    def initial_params(self, module: str, key: jax.Array, room: int = 2) -> Any:
        """One module's untrained weights."""
        variables = self.modules[module].init(key, self.sample(key, jnp.int32(2), room))
        require(
            set(variables) == {"params"},
            f"The network of {module} must have `params` alone, and has {sorted(variables)}.",
        )
        return variables["params"]

    def bind_operators(self, params: Mapping[str, Any], exact: bool = False) -> dict[str, Operator]:
        """The operators that these weights give. With `exact`, ordinary code where there is any."""

        def bind(name: str, operator: LearnedOperator | Operator) -> Operator:
            if isinstance(operator, Operator):
                return operator
            code = operator.exact if exact else None
            return Operator(code) if code else operator.bind(params[name])

        return {name: bind(name, operator) for name, operator in self.operators.items()}

    def assemble(self, params: Mapping[str, Any]) -> Agent:
        """The agent that these modules' weights give."""
        controller = self.controller
        if isinstance(controller, LearnedController):
            controller = controller.bind(params[CONTROLLER], self.halt)
        return Agent(self.bind_operators(params), controller)

    def teacher(self, params: Mapping[str, Any]) -> Agent:
        """The reference policy as an agent. The weights are for operators that are not `exact`."""
        reference = self.reference
        assert reference

        def policy(previous: jax.Array, representation: Representation) -> tuple[Any, jax.Array]:
            action = jnp.int32(reference(representation, previous))
            return action, jax.nn.one_hot(action, self.halt + 1)

        controller = Controller(policy, memory=jnp.int32(self.halt))
        return Agent(self.bind_operators(params, exact=True), controller)
