"""The options of `Classifier.classify`, as flags."""

from typing import Any

from fbjax.cli.command import Command
from fbjax.system.errors import require

MODELS = "A model's folder, imagenet, cifar100 or cifar100_paper"
_FLAGS = {
    "max_drop": "The most answers that early exit may change, as 0.01; 0 runs all in full.",
    "unknown_rate": "The share of known images that may be called unknown; 0.01 by default.",
    "min_confidence": "Stop at this probability, such as 0.8, with no promise.",
    "min_accuracy": "Give the class, else its group, else nothing, to be right this often.",
    "confidence": "The chance that the promises hold; 0.9 by default.",
    "max_macs": "The most multiply-adds to spend on an image.",
    "deadline": "Seconds for each 1024 images, with compiling.",
}


def define(command: Command) -> None:
    """Adds the flags."""
    for name, description in _FLAGS.items():
        command.flag(name, float, None, description)


def define_precision(command: Command) -> None:
    """Adds the flag for `Classifier.with_precision`."""
    command.flag("precision", str, "", "float32, int8 or bfloat16. By default, as training chose.")


def given(command: Command) -> dict[str, Any]:
    """Those that the user set, as keyword arguments."""
    return {name: x for name, x in command.present().items() if name in _FLAGS}


def without_deadline(command: Command) -> dict[str, Any]:
    """`given`, for a result that must hold on any machine."""
    options = given(command)
    require("deadline" not in options, "What --deadline allows varies by machine. Use --max_macs.")
    return options


def written(options: dict[str, Any]) -> str:
    """Keyword arguments as flags."""
    return " ".join(f"--{name}={value:g}" for name, value in options.items())
