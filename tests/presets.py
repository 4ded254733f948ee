"""The packaged presets and studies."""

from experiments.command import preset_settings
from experiments.suites import read_suites

SUITES = {suite.name: suite for suite in read_suites()}


def preset(cls, name, *flags):
    return preset_settings(cls, f"--preset={name}", *flags)
