"""Fits a classifier's promises to your photos, and lists the promises that it can then make.

Usage: fbjax calibrate --model=M FILE_OR_FOLDER...

Give photos like those that it will see, and that it did not train on. With them, --max_drop can
stop early on one photo at a time, as in a server or an export. That needs no labels. For
--min_accuracy, put them in a folder for each class, or give --labels.

Example: fbjax calibrate --model=runs/mine new_photos
"""

from pathlib import Path

from fbjax.cli import classify_flags
from fbjax.cli.command import Command
from fbjax.system.errors import CalibrationError, require


def _calibrate(
    name: str, inputs: list[str], labels: str, out: str, undo: bool, precision: str
) -> None:
    from fbjax.data.folder_tree import expand_folders
    from fbjax.inference.early_exit.savings import usual_offers
    from fbjax.photos.evaluation import (
        examples,  # Only now, since they import JAX.
        recalibration,
    )
    from fbjax.photos.evaluation.calibration import calibration_on
    from fbjax.report.parts import Table

    with recalibration.updating(name, out, undo) as (saved, target):
        model = saved.with_precision(precision) if precision else saved
        before = usual_offers(model.calibration, model.runtime.costs)
        if labels:
            model.calibrate(inputs[0], Path(labels))
        elif inputs:
            files = expand_folders(inputs, skipped := list[str](), videos=True)
            source = examples.maybe_labelled(files, model)
            source.skipped.extend(skipped)
            model.calibration = calibration_on(model, source)
        now = usual_offers(model.calibration, model.runtime.costs)
        if not (undo or any(offer.available for offer in now)):
            easiest = [offer for offer in now if "max_drop" in offer.options][-1]
            raise CalibrationError(
                f"These images support no promise: even {classify_flags.written(easiest.options)} "
                f"{easiest.remark}. The model is unchanged."
            )
        saved.calibration = model.calibration

    model.calibration = saved.calibration  # --undo has changed that by now.
    known = model.for_request().calibration
    now = usual_offers(known, model.runtime.costs)
    words = {True: "yes", False: "no"}
    rows = [
        [classify_flags.written(x.options), words[old.available], words[x.available], x.remark]
        for old, x in zip(before, now, strict=True)
    ]
    caption = "Not calibrated."
    if known:
        kind = "labelled" if known.labelled else "unlabelled"
        caption = f"Calibrated on {known.outcomes.images:,} {kind} images"
        caption += f", for --precision={known.precision}." if precision else "."
    print(Table(caption, ["Promise", "Before", "Now", ""], rows).text())
    print(f"Saved {target}. --undo brings back the calibration that it had.")


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = Command(__doc__)
    command.flag("model", str, "", f"{classify_flags.MODELS}.")
    command.flag("labels", str, "", "A CSV file of file and class, for one folder.")
    command.flag("out", str, "", "Save a copy in this folder instead. A shipped model needs it.")
    command.flag("undo", bool, False, "Go back to the calibration before the last one.")
    classify_flags.define_precision(command)
    inputs, values = command.parse(arguments), command.values
    require(values.model, f"Give --model. {classify_flags.MODELS} will do.")
    inputs = inputs or [str(Path(values.labels).parent)] * bool(values.labels)
    require(bool(inputs) != values.undo, "Name image files or folders, or else give --undo.")
    require(len(inputs) == 1 or not values.labels, "With --labels, name one folder.")
    for path in inputs:
        require(Path(path).expanduser().exists(), f"There is no file or folder {path}.")
    _calibrate(values.model, inputs, values.labels, values.out, values.undo, values.precision)
