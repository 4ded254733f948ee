"""The packaged presets and studies."""

from experiments.suites import read_suites
from fbjax.cli.presets import preset_settings

SUITES = {suite.name: suite for suite in read_suites()}


def preset(cls, name, *flags):
    return preset_settings(cls, f"--preset={name}", *flags)
