"""Runs a classifier or a pose estimator on image files or folders, or a sorter on digits.

python -m experiments.predict --model=imagenet [--max_drop=0.02] PHOTO_OR_FOLDER...
python -m experiments.predict --model=sorter [--trace] 3 9 5 4
"""

import itertools
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from experiments.command import Command, run, show_skipped
from fbjax.classification.classifier import Classifier
from fbjax.data.image_files import display_name, find_images
from fbjax.errors import DataError, require
from fbjax.modular.sorting.sorter import Move, Sorter
from fbjax.pose.estimator import PoseEstimator
from fbjax.tasks import load

_OPTIONS = (
    *("max_drop", "min_accuracy", "confidence", "on_average"),
    *("min_confidence", "max_macs", "deadline"),
)
_MODELS = "imagenet, cifar100, sorter, or a run's folder"
_FILES_AT_ONCE = 1024


def _build_command() -> Command:
    command = Command(__doc__)
    command.flag("model", str, "", f"The model: {_MODELS}.")
    command.flag("json", bool, False, "Print JSON instead of a table.")
    command.flag("trace", bool, False, "Show every step of a sorter, or iteration of a classifier.")
    command.flag(
        "max_drop", float, None, "Stop early on easy images, losing at most this accuracy."
    )
    command.flag(
        "min_accuracy",
        float,
        None,
        "Give the class, else its group, else nothing, to be right this often.",
    )
    command.flag("max_macs", float, None, "The most multiply-adds to spend on an image.")
    command.flag(
        "deadline", float, None, f"Seconds for each {_FILES_AT_ONCE} images, with compiling."
    )
    command.flag("confidence", float, None, "The chance that those promises hold; 0.9 by default.")
    command.flag("on_average", bool, False, "A weaker promise, which needs fewer images.")
    command.flag("min_confidence", float, None, "Stop at this probability, with no promise.")
    return command


def _readable(inputs: list[str], read: Callable, skipped: list[str]) -> Iterator[tuple[str, Any]]:
    for given in map(Path, inputs):
        found = 0
        for path in find_images(given, skipped) if given.is_dir() else [given]:
            found += 1
            try:
                yield str(path), read(path)
            except DataError as error:
                skipped.append(str(error))
        if not found:
            skipped.append(f"{display_name(str(given))} holds no image files.")


def _answers(
    model: Classifier, images: list[np.ndarray], options: dict
) -> Iterator[Iterable[dict]]:
    answers = model.classify(images, **options)
    columns = (
        answers.names,
        answers.levels,
        answers.confidences.tolist(),
        answers.iterations.tolist(),
    )
    for values in zip(*columns, strict=True):
        yield [dict(zip(("name", "level", "confidence", "iterations"), values, strict=True))]


def _iterations(model: Classifier, images: list[np.ndarray]) -> Iterator[Iterable[dict]]:
    steps = list(model.stream(images))
    for i in range(len(images)):
        yield [
            {
                "name": step.names[i],
                "level": "fine",
                "confidence": float(step.probabilities[i].max()),
            }
            | {"iterations": step.iteration, "group": step.coarse_names and step.coarse_names[i]}
            for step in steps
        ]


def _print_json(rows: Iterable[dict[str, Any]]) -> None:
    """Prints each row as it comes, so memory does not grow with their number."""
    print("[", end="")
    for index, row in enumerate(rows):
        print(",\n" if index else "\n", json.dumps(row), end="")
    print("\n]")


def _print_answers(rows: Iterable[dict[str, Any]], model: Classifier) -> None:
    width = max(map(len, ("(no answer)", *model.class_names, *model.taxonomy.group_names)))
    for index, row in enumerate(rows):
        group = f"{row['group']:<{width}}  " if row.get("group") else ""
        if not index:
            heading = f"{'Group':<{width}}  " if group else ""
            print(f"{'Answer':<{width}}  {heading}Level   Confidence  Iterations  File")
        print(
            f"{row['name'] or '(no answer)':<{width}}  {group}{row['level'] or '':<6}  "
            f"{row['confidence']:>10.1%}  {row['iterations']:>10}  {display_name(row['file'])}"
        )


def _classify(model: Classifier, inputs: list[str], values: Any) -> int:
    options = {name: values[name].value for name in _OPTIONS if values[name].present}
    require(not (options and values.trace), "--trace shows every iteration, so it takes no limit.")
    # This also refuses impossible options before anything is printed.
    if promise := model.classify([], **options).promise:
        print(f"Promise: {promise}", file=sys.stderr)
    skipped: list[str] = []
    files = _readable(inputs, model.pixels.read, skipped)

    def rows() -> Iterator[dict[str, Any]]:
        while chunk := list(itertools.islice(files, _FILES_AT_ONCE)):
            names, images = map(list, zip(*chunk, strict=True))
            found = _iterations(model, images) if values.trace else _answers(model, images, options)
            for name, own_rows in zip(names, found, strict=True):
                yield from ({"file": name, **row} for row in own_rows)

    if values.json:
        _print_json(rows())
    else:
        _print_answers(rows(), model)
    show_skipped(skipped)
    return 1 if skipped else 0


def _find_joints(model: PoseEstimator, inputs: list[str], values: Any) -> int:
    skipped: list[str] = []
    rows: Iterator[dict[str, Any]] = (
        {"file": name, "iterations": t, "joints": dict(zip(model.joint_names, joints, strict=True))}
        for name, found in _readable(inputs, model.joints, skipped)
        for t, joints in enumerate(found[:, 0].round(1).tolist(), 1)
        if values.trace or t == len(found)
    )
    if values.json:
        _print_json(rows)
    else:
        for row in rows:
            print(f"{display_name(row['file'])}, after iteration {row['iterations']}:")
            for name, (x, y) in row["joints"].items():
                print(f"  {name:<14}  x {x:7.1f}  y {y:7.1f}")
    show_skipped(skipped)
    return 1 if skipped else 0


def describe_move(move: Move) -> str:
    """One line of a trace."""
    digits = " ".join("_" if digit < 0 else str(digit) for digit in move.digits)
    return f"{move.action:<5} {digits}   A={move.a} B={move.b}"


def _sort(model: Sorter, inputs: list[str], values: Any) -> int:
    words = re.findall(r"[^\s,\[\]]+", " ".join(inputs))
    digits: list[Any] = [
        int(word) if re.fullmatch(r"-?[0-9]{1,9}", word) else word for word in words
    ]
    moves = model.trace(digits) if values.trace else []
    if not values.json:
        sys.stdout.writelines(describe_move(move) + "\n" for move in moves)
    result = model.run(digits)
    if values.json:
        trace = {"trace": [move._asdict() for move in moves]} if values.trace else {}
        print(json.dumps({"input": digits, "output": result, **trace}))
    else:
        print(*result)
    return 0


def main(arguments: list[str]) -> int:
    """Runs the command. It fails if any file was skipped."""
    command = _build_command()
    # A negative number would be taken for a flag.
    inputs = command.parse([f" {a}" if re.match(r"-[0-9]", a) else a for a in arguments])
    require(command.values.model, f"Give --model: {_MODELS}.")
    model = load(command.values.model)
    for name in () if isinstance(model, Classifier) else _OPTIONS:
        require(not command.values[name].present, f"--{name} is for classifiers only.")
    if isinstance(model, Sorter):
        return _sort(model, inputs, command.values)
    require(inputs, "Name at least one image file or folder.")
    if isinstance(model, PoseEstimator):
        return _find_joints(model, inputs, command.values)
    return _classify(model, inputs, command.values)


if __name__ == "__main__":
    run(main)
