"""The settings that a packaged preset gives."""

from experiments.command import Command


def preset(cls, name, *flags):
    command = Command(None, ("",))
    command.flags_for(cls)
    command.parse([f"--preset={name}", *flags])
    return command.settings(cls)
