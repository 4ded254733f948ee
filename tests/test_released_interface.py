"""tests/format_1/interface.json lists what the first release offered. All of it must stay."""

import importlib
import inspect
import json
import operator
from pathlib import Path

import pytest

import fbjax
from experiments.command import CONFIGS, Command
from experiments.training_command import TrainingCommand

RELEASED = json.loads((Path(__file__).parent / "format_1/interface.json").read_text())


def test_names_and_presets_remain():
    assert set(RELEASED["names"]) <= set(fbjax.__all__)
    assert set(RELEASED["presets"]) <= {path.stem for path in CONFIGS.glob("*.cfg")}


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_every_released_call_is_still_valid(name):
    parameters = dict(inspect.signature(operator.attrgetter(name)(fbjax)).parameters)
    order = list(parameters)
    for index, (argument, kind, default) in enumerate(RELEASED["signatures"][name]):
        now = parameters.pop(argument)
        assert now.kind.name == kind
        assert kind == "KEYWORD_ONLY" or order[index] == argument
        assert default in (None, "...", repr(now.default))
    assert all(new.default is not new.empty for new in parameters.values())


@pytest.mark.parametrize("name", RELEASED["flags"])
def test_every_released_flag_remains_with_its_default(name, monkeypatch):
    def show_flags(command, arguments):
        raise SystemExit({flag: command.values[flag].default for flag in command.values})

    for owner in (Command, TrainingCommand):
        monkeypatch.setattr(owner, "parse", show_flags)
    with pytest.raises(SystemExit) as stopped:
        importlib.import_module(f"experiments.{name}").main([])
    assert RELEASED["flags"][name].items() <= json.loads(json.dumps(stopped.value.code)).items()
