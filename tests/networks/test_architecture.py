import dataclasses

import pytest

import fbjax
from experiments import cifar, pose
from fbjax.classification.trainer import classification_task
from fbjax.networks.registry import CLASSIFIER, POSE, families
from fbjax.storage.bundles import read_bundle, write_bundle
from fbjax.system.settings import field_names
from tests import tiny


def warned(caplog):
    return [message.split()[1] for message in caplog.messages if "has no effect" in message]


def test_every_setting_of_a_family_is_a_flag_and_every_flag_is_some_familys():
    networks = (*families(CLASSIFIER).values(), *families(POSE).values())
    assert {name for x in networks for name in x.SETTINGS} == set(field_names(fbjax.Architecture))


def test_a_setting_that_the_family_ignores_draws_a_warning(caplog):
    classification_task(tiny.settings(), tiny.data())
    assert not warned(caplog)
    classification_task(
        tiny.settings(network="vgg", zooms=(2,), one_iteration_share=0.5), tiny.data()
    )
    expected = ["zooms", "stack", "iterations", "cell", "gates", "one_iteration_share"]
    assert warned(caplog) == expected


def test_a_command_warns_of_the_users_flags_and_not_of_the_presets(caplog):
    command = cifar.build_command()
    flags = ["--preset=cifar_efficient", "--network=resnet", "--iterations=4", "--cell", "gru"]
    command.parse(["--workdir=unused", *flags])
    classification_task(command.start(), tiny.data())
    assert sorted(warned(caplog)) == ["cell", "iterations"]


def test_a_feedforward_hourglass_takes_stack(caplog):
    command = pose.build_command()
    command.parse(["--workdir=unused", "--network=resnet", "--depth=6", "--stack=2"])
    assert "stack" not in command.start().ignored()
    assert not warned(caplog)


def test_a_saved_model_names_its_family_and_returns_the_architecture_it_was_given(tmp_path):
    settings = tiny.settings(network="resnet", steps=1)
    tiny.fit(tmp_path, settings)
    saved = read_bundle(tmp_path / "model").description["network"]
    assert saved["kind"] == "resnet"
    assert fbjax.load(tmp_path).architecture == settings.architecture

    other = dataclasses.replace(settings.architecture, cell="lstm")  # It is still the same run.
    tiny.fit(tmp_path, dataclasses.replace(settings, architecture=other))


def test_a_family_from_a_later_release_is_refused_by_name(tiny_run, tmp_path):
    bundle = read_bundle(tiny_run / "model")
    bundle.description["network"]["kind"] = "os.system"
    write_bundle(tmp_path / "later", bundle)
    with pytest.raises(fbjax.StorageError, match=r"'os.system' network\. Upgrade"):
        fbjax.load(tmp_path / "later")
