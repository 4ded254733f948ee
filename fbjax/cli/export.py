"""Writes a classifier as ONNX, with a predict.py that needs only onnxruntime, NumPy and Pillow.

Usage: fbjax export --model=M --out=DIR

It stops early as the model does, and options are built into it. --max_drop saves work only after
`fbjax calibrate`. Exporting needs fbjax's onnx extra.

Example: fbjax export --model=runs/mine --out=exported
"""

import os
import shlex

import fbjax
from fbjax.cli import classify_flags
from fbjax.cli.command import Command
from fbjax.system.errors import require


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = Command(__doc__)
    command.flag("model", str, "", f"{classify_flags.MODELS}.")
    command.flag("out", str, "", "The folder to write.")
    classify_flags.define(command)
    classify_flags.define_precision(command)
    command.hide("deadline")
    extra, values = command.parse(arguments), command.values
    require(values.model and values.out and not extra, "Give --model and --out, and only flags.")
    require(values.precision != "bfloat16", "An export's --precision is float32 or int8.")
    options = classify_flags.without_deadline(command)

    from fbjax.storage.models import load_as  # Only now, since it imports JAX.

    model = load_as(fbjax.Classifier, values.model)
    model = model.with_precision(values.precision) if values.precision else model
    fbjax.export_onnx(model, values.out, **options)
    print(f"Wrote {values.out}")
    script = os.path.abspath(os.path.expanduser(os.path.join(values.out, "predict.py")))
    print(f"Run it with: python {shlex.quote(script)} IMAGE...")
