"""Each interface.json in tests/fixtures lists what a release offered. All of it must stay."""

import importlib
import inspect
import json
import operator
import re

import pytest

import fbjax
from fbjax.cli.command import Command
from fbjax.cli.presets import preset_names
from tests.processes import FIXTURES

RELEASES = {
    x.parent.name: json.loads(x.read_text()) for x in sorted(FIXTURES.glob("*/interface.json"))
}

REMOVED = {"on_average", "state", "adapter_ranks", "photos_tuned"}  # Each has its upgrade step.
WENT_WITH_ADAPTERS = ("epochs", "batch_size", "learning_rate", "augmentation")
NEVER_IN_THE_DOCS = {("ImageSet", "photos"), ("ImageSet", "ranks")}
ADDED_BY_FLAX = {"parent", "name"}  # They follow a module's own fields.
NEW_DEFAULT = {"crop_padding"}


@pytest.mark.parametrize("name", sorted(REMOVED | NEW_DEFAULT))
def test_each_break_heads_an_upgrade_step(name):
    changelog = (FIXTURES.parents[1] / "CHANGELOG.md").read_text("utf-8")
    assert any(
        f"`{name}`" in heading for heading in re.findall(r"^- \*\*(.*?)\*\*", changelog, re.M)
    )


def each(kind):
    return [
        pytest.param(name, value, id=f"{release} {name}")
        for release, offered in RELEASES.items()
        for name, value in offered[kind].items()
    ]


@pytest.mark.parametrize("release", RELEASES)
def test_names_and_presets_remain(release):
    assert set(RELEASES[release]["names"]) <= set(fbjax.__all__)
    assert set(RELEASES[release]["presets"]) - REMOVED <= set(preset_names())


@pytest.mark.parametrize(("name", "members"), each("members"))
def test_every_released_member_is_still_on_the_api_page(name, members):
    lines = (FIXTURES.parents[1] / "docs/api.md").read_text("utf-8").splitlines()
    (row,) = (line for line in lines if line.startswith(f"| `{name}` |"))
    assert all(f"`{member}`" in row for member in members)


@pytest.mark.parametrize(("name", "arguments"), each("signatures"))
def test_every_released_call_is_still_valid(name, arguments):
    parameters = dict(inspect.signature(operator.attrgetter(name)(fbjax)).parameters)
    order = list(parameters)
    for index, (argument, kind, default) in enumerate(arguments):
        if argument in REMOVED or (name, argument) in NEVER_IN_THE_DOCS:
            continue
        if name == "PretrainedSettings" and argument in WENT_WITH_ADAPTERS:
            continue
        now = parameters.pop(argument)
        assert now.kind.name == kind
        by_name = kind == "KEYWORD_ONLY" or (
            name == "FeedbackNetwork" and argument in ADDED_BY_FLAX
        )
        assert by_name or order[index] == argument
        assert default in (None, "...", repr(now.default)) or argument in NEW_DEFAULT
    assert all(new.default is not new.empty for new in parameters.values())


@pytest.mark.parametrize(("name", "flags"), each("flags"))
def test_every_released_flag_remains_with_its_default(name, flags, monkeypatch):
    def show_flags(command, arguments):
        raise SystemExit({flag: command.values[flag].default for flag in command.values})

    monkeypatch.setattr(Command, "parse", show_flags)
    with pytest.raises(SystemExit) as stopped:
        importlib.import_module(f"experiments.{name}").main([])
    flags = {flag: default for flag, default in flags.items() if flag not in REMOVED | NEW_DEFAULT}
    assert flags.items() <= json.loads(json.dumps(stopped.value.code)).items()
