"""The settings that a packaged preset gives."""

from experiments.command import preset_settings


def preset(cls, name, *flags):
    return preset_settings(cls, f"--preset={name}", *flags)
