"""Writes a classifier as ONNX, to be run one iteration at a time. It needs the onnx extra.

python -m experiments.export --model=NAME_OR_DIR --out=DIR
"""

import logging

from experiments.command import Command, run
from fbjax.classification.classifier import Classifier
from fbjax.classification.export import export_onnx
from fbjax.errors import require
from fbjax.saved_models import load_as


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = Command(__doc__)
    command.flag("model", str, "", "A shipped model's name, or a run's folder.")
    command.flag("out", str, "", "The folder to write.")
    extra, values = command.parse(arguments), command.values
    require(values.model and values.out and not extra, "Give --model and --out, and no more.")
    logging.getLogger("onnx_ir").setLevel(logging.ERROR)  # It warns of every untyped shape.
    export_onnx(load_as(Classifier, values.model), values.out)
    print(f"Wrote {values.out}")


if __name__ == "__main__":
    run(main)
