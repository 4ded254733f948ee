"""What `fbjax predict` does with classifiers and pose estimators."""

import collections
import itertools
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fbjax.classification.answers import Answers, answer_in_parts, best_classes, require_top
from fbjax.classification.classifier import Classifier
from fbjax.cli.command import show_skipped
from fbjax.cli.row_formats import Row, print_csv, print_json
from fbjax.data.image_files import display_name, expand_folders
from fbjax.data.inputs import readable_files
from fbjax.early_exit.promises import Request
from fbjax.errors import DataError, printable, require
from fbjax.pose.estimator import PoseEstimator

_FILES_IN_A_DEADLINE, _FILES_IN_A_TRACE = 1024, 128
Files = Iterator[tuple[Path, np.ndarray]]


def _chunks(files: Files, size: int) -> Iterator[tuple[Any, ...]]:
    while chunk := list(itertools.islice(files, size)):
        yield tuple(zip(*chunk, strict=True))


def _answers(model: Classifier, files: Files, options: dict, top: int) -> Iterator[Row]:
    paths: collections.deque[Path] = collections.deque()

    def images() -> Iterator[np.ndarray]:
        for path, image in files:
            paths.append(path)
            yield image

    def by_deadline() -> Iterator[Answers]:
        for names, chunk in _chunks(files, _FILES_IN_A_DEADLINE):
            paths.extend(names)
            yield model.classify(chunk, **options, top=top)

    policy = model.policy(Request(**options))
    parts = answer_in_parts(model.runtime, images(), model.taxonomy, policy, top)
    for part in by_deadline() if "deadline" in options else parts:
        for i, name in enumerate(part.names):
            yield {
                "file": str(paths.popleft()),
                "name": name,
                "level": part.levels[i],
                "confidence": float(part.confidences[i]),
                "iterations": int(part.iterations[i]),
                "top": part.top[i],
            }


def _iterations(model: Classifier, files: Files, top: int) -> Iterator[Row]:
    for paths, images in _chunks(files, _FILES_IN_A_TRACE):
        steps = list(model.stream(images))
        best = [best_classes(step.probabilities, model.class_names, top) for step in steps]
        for (i, path), step in itertools.product(enumerate(paths), steps):
            yield {
                "file": str(path),
                "name": step.names[i],
                "level": "fine",
                "confidence": float(step.probabilities[i].max()),
                "iterations": step.iteration,
                "group": step.coarse_names and step.coarse_names[i],
                "top": best[step.iteration - 1][i],
            }


def _print_table(rows: Iterable[Row], model: Classifier, listed: bool) -> None:
    names = ("(no answer)", *model.class_names, *model.taxonomy.group_names)
    width = max(map(len, names)) + 2 * listed
    for index, row in enumerate(rows):
        group = f"{printable(row['group']):<{width}}  " if row.get("group") else ""
        if not index:
            heading = f"{'Group':<{width}}  " if group else ""
            print(f"{'Answer':<{width}}  {heading}Level   Confidence  Iterations  File")
        print(
            f"{printable(row['name'] or '(no answer)'):<{width}}  {group}{row['level'] or '':<6}  "
            f"{row['confidence']:>10.1%}  {row['iterations']:>10}  "
            f"{printable(display_name(row['file']))}"
        )
        for name, probability in row["top"][row["level"] == "fine" :] if listed else ():
            print(f"  {printable(name):<{width + len(group) + 6}}  {probability:>10.1%}")
        sys.stdout.flush()


def _with_top(row: Row, listed: bool) -> Row:
    top = [{"name": name, "confidence": p} for name, p in row.pop("top")]
    return row | {"top": top} if listed else row


def classify(model: Classifier, inputs: list[str], values: Any, options: dict) -> int:
    """Prints a classifier's answers."""
    require(not (options and values.trace), "--trace shows every iteration, so it takes no limit.")
    require_top(values.top)
    if promise := model.policy(Request(**options)).promise:
        print(f"Promise: {promise}", file=sys.stderr)
    skipped: list[str] = []
    files = readable_files(expand_folders(inputs, skipped), model.pixels, skipped)
    top, listed = min(values.top, len(model.class_names)), bool(values["top"].present)
    rows = _iterations(model, files, top) if values.trace else _answers(model, files, options, top)
    if values.json:
        print_json(_with_top(row, listed) for row in rows)
    elif values.csv:
        keys = ["file", "name", "confidence", "level", "iterations", *["group"] * values.trace]
        ranks = [f"top{k + 1}_{x}" for k in range(top * listed) for x in ("name", "confidence")]
        cells = ([*map(x.get, keys), *itertools.chain(*x["top"][: top * listed])] for x in rows)
        print_csv(keys + ranks, cells)
    else:
        _print_table(rows, model, listed)
    show_skipped(skipped)
    return 1 if skipped else 0


def find_joints(model: PoseEstimator, inputs: list[str], values: Any) -> int:
    """Prints a pose estimator's joints."""
    skipped: list[str] = []

    def rows() -> Iterator[Row]:
        for path in expand_folders(inputs, skipped):
            try:
                found = model.joints(path)[:, 0].round(1).tolist()
            except DataError as error:
                skipped.append(str(error))
                continue
            for t, joints in list(enumerate(found, 1))[0 if values.trace else -1 :]:
                named = dict(zip(model.joint_names, joints, strict=True))
                yield {"file": str(path), "iterations": t, "joints": named}

    if values.json:
        print_json(rows())
    else:
        for row in rows():
            print(f"{printable(display_name(row['file']))}, after iteration {row['iterations']}:")
            for name, (x, y) in row["joints"].items():
                print(f"  {name:<14}  x {x:7.1f}  y {y:7.1f}", flush=True)
    show_skipped(skipped)
    return 1 if skipped else 0
