"""Assembling either design's modules into an agent."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from fbjax.modular.agent import Agent
from fbjax.modular.sorting import local, recurrent, reference
from fbjax.modular.sorting.tape import Tape

DESIGNS: dict[str, Any] = {"paper": recurrent, "local": local}
MODULES = (*reference.OPERATORS, "controller")


def initial_params(design: str, module: str, key: jax.Array) -> Any:
    """One module's untrained weights."""
    tape = Tape.of(jnp.array([0, 0, -1]))
    if module != "controller":
        operator = DESIGNS[design].OPERATORS[module]
        return operator.network.init(key, operator.select(tape))["params"]
    inputs = (tape,) if design == "paper" else (reference.Observation.of(tape), reference.START)
    return DESIGNS[design].CONTROLLER.init(key, *inputs)["params"]


def assemble(design: str, params: Mapping[str, Any]) -> Agent:
    """The all-neural agent that these modules' weights give."""
    parts = DESIGNS[design]
    operators = {name: operator.bind(params[name]) for name, operator in parts.OPERATORS.items()}
    return Agent(operators, parts.controller(params["controller"]))
