"""Scores a classifier on labelled photos, and lists its mistakes.

Usage: fbjax evaluate --model=M SOURCE

SOURCE has a folder for each class. If it has splits, test/ is scored, or else val/. Photos of other
classes should be unknown. With --max_drop, you also see whether that promise held.

Example: fbjax evaluate --model=runs/mine --max_drop=0.01 labelled_photos
"""

import dataclasses
import json
from pathlib import Path

from fbjax.cli import classify_flags
from fbjax.cli.command import Command, show_skipped
from fbjax.system.errors import require


def main(arguments: list[str]) -> int:
    """Runs the command. It fails if any labelled image could not be scored."""
    command = Command(__doc__)
    command.flag("model", str, "", f"{classify_flags.MODELS}.")
    command.flag("labels", str, "", "A CSV file of file and class, if there are no class folders.")
    command.flag("json", bool, False, "Print JSON, with every class and every confusion.")
    classify_flags.define(command)
    classify_flags.define_precision(command)
    command.hide("deadline")
    sources, values = command.parse(arguments), command.values
    require(values.model, f"Give --model. {classify_flags.MODELS} will do.")
    sources = sources or [str(Path(values.labels).parent)] * bool(values.labels)
    require(len(sources) == 1, "Name one folder, which has a folder for each class. See --help.")
    options = classify_flags.without_deadline(command)

    from fbjax.photos.classifier import Classifier  # Only now, since they import JAX.
    from fbjax.photos.evaluation.text import describe
    from fbjax.storage.models import load_as

    model = load_as(Classifier, values.model)
    model = model.with_precision(values.precision) if values.precision else model
    found = model.evaluate(sources[0], Path(values.labels) if values.labels else None, **options)
    if values.json:
        print(json.dumps(dataclasses.asdict(found), indent=1))
    else:
        print(describe(found, classify_flags.written(options)))
    show_skipped(found.skipped)
    return 1 if found.skipped else 0
