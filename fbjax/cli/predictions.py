"""What `fbjax predict` does with classifiers and pose estimators."""

import heapq
import itertools
import logging
import operator
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fbjax.classification.report.text import describe_work
from fbjax.cli.answer_folders import AnswerFolders
from fbjax.cli.command import show_skipped
from fbjax.cli.row_formats import Row, print_csv, print_json
from fbjax.cli.stretches import longest_answer, stretches
from fbjax.data.folder_tree import expand_folders
from fbjax.data.image_files import display_name, is_video
from fbjax.data.photo import read_photo
from fbjax.data.read_ahead import readable
from fbjax.inference.answers import best_classes, in_words, require_top
from fbjax.inference.early_exit.promises import announced
from fbjax.inference.early_exit.request import Request
from fbjax.inference.jobs import Images, Job, Part, answer_job
from fbjax.photos.classifier import Classifier
from fbjax.pose.estimator import PoseEstimator
from fbjax.system.errors import DataError, printable, require

_log = logging.getLogger(__name__)
_FILES_IN_A_DEADLINE, _FILES_IN_A_TRACE = 1024, 128


def _chunks(images: Images, size: int) -> Iterator[tuple[Any, ...]]:
    while chunk := list(itertools.islice(images, size)):
        yield tuple(zip(*chunk, strict=True))


def _each(parts: Iterable[Part]) -> Iterator[tuple[int, int, Row]]:
    for positions, part in parts:
        for i, position in enumerate(positions):
            row = {
                "name": part.names[i],
                "level": part.levels[i],
                "confidence": float(part.confidences[i]),
                "iterations": int(part.iterations[i]),
                "box": part.boxes[i].tolist(),
                "top": part.top[i],
            }
            yield position, int(part.macs[i]), row


def _answers(job: Job, paths: list[Path], work: list[int]) -> Iterator[Row]:
    """The rows in the order of the files. `work` gets the multiply-adds of each."""
    merged = heapq.merge(_each(job.sample), _each(job.rest), key=operator.itemgetter(0))
    for position, macs, row in merged:
        work.append(macs)
        yield {"file": str(paths[position]), **row}


def _iterations(model: Classifier, files: Images, paths: list[Path], top: int) -> Iterator[Row]:
    for positions, images in _chunks(files, _FILES_IN_A_TRACE):
        steps = list(model.stream(images))
        best = [best_classes(step.probabilities, model.class_names, top) for step in steps]
        for (i, position), step in itertools.product(enumerate(positions), steps):
            yield {
                "file": str(paths[position]),
                "name": step.names[i],
                "level": "fine",
                "confidence": float(step.probabilities[i].max()),
                "iterations": step.iteration,
                "group": step.coarse_names and step.coarse_names[i],
                "box": step.boxes[i].tolist(),
                "top": best[step.iteration - 1][i],
            }


def _clock(seconds: float | None) -> str:
    """A column of the table. A photo has no time."""
    if seconds is None:
        return " " * 11
    minutes, hundredths = divmod(round(100 * seconds), 6000)
    return f"{minutes}:{hundredths / 100:05.2f}".rjust(9) + "  "


def _print_table(rows: Iterable[Row], model: Classifier, listed: bool, timed: bool) -> None:
    names = ("(no answer)", *model.class_names, *model.taxonomy.group_names)
    width = max(len(printable(name)) for name in names) + 2 * listed
    grouped = False
    for index, row in enumerate(rows):
        grouped = grouped or bool(row.get("group"))
        group = f"{printable(row.get('group') or ''):<{width}}  " * grouped
        if not index:
            heading = f"{'Group':<{width}}  " if group else ""
            times = f"{'Start':>9}  {'End':>9}  " * timed
            print(f"{'Answer':<{width}}  {heading}Level    Confidence  Iterations  {times}File")
        answer = printable(in_words(row["name"], row["level"]))
        print(
            f"{answer:<{width}}  {group}{row['level'] or '':<7}  "
            f"{row['confidence']:>10.1%}  {row['iterations']:>10}  "
            f"{(_clock(row.get('start')) + _clock(row.get('end'))) * timed}"
            f"{printable(display_name(row['file']))}"
        )
        for name, probability in row["top"][row["level"] == "fine" :] if listed else ():
            print(f"  {printable(name):<{width + len(group) + 7}}  {probability:>10.1%}")
        sys.stdout.flush()


def _as_json(row: Row, listed: bool, with_box: bool) -> Row:
    row = {key: value for key, value in row.items() if with_box or key != "box"}
    top = [{"name": name, "confidence": p} for name, p in row.pop("top")]
    return row | {"top": top} if listed else row


def _print_rows(rows: Iterable[Row], model: Classifier, values: Any, top: int, timed: bool) -> None:
    listed = bool(values["top"].present)
    if values.json:
        print_json(_as_json(row, listed, model.pixels.looks_closer) for row in rows)
    elif values.csv:
        keys = ["file", "name", "confidence", "level", "iterations", *["group"] * values.trace]
        keys += ["start", "end"] * timed
        ranks = [f"top{k + 1}_{x}" for k in range(top * listed) for x in ("name", "confidence")]
        cells = ([*map(x.get, keys), *itertools.chain(*x["top"][: top * listed])] for x in rows)
        print_csv(keys + ranks, cells)
    else:
        _print_table(rows, model, listed, timed)


def _check_for_videos(values: Any, any_photo: bool) -> None:
    for name in ("max_drop", "min_accuracy", "deadline", "show"):
        if values[name].present:
            require(any_photo, f"--{name} is for photos, and not for videos. Leave it out.")
            print(f"Warning: --{name} applies to the photos, and not the videos.", file=sys.stderr)


def classify(model: Classifier, inputs: list[str], values: Any, options: dict) -> int:
    """Prints a classifier's answers for photos and then videos, and what they promise and saved."""
    plain = not (options or values.sort_into or values.show)
    require(
        plain or not values.trace, "--trace shows every iteration, so takes no limit or folder."
    )
    require_top(values.top)
    (model := model.for_request(request := Request(**options))).check(request)
    top = min(values.top, len(model.class_names))
    skipped, work = list[str](), list[int]()
    paths = list(expand_folders(inputs, skipped, videos=True))
    if folders := values.sort_into and AnswerFolders(values.sort_into, model.taxonomy):
        paths = folders.without_its_own(paths, inputs)
    if values.show:
        from fbjax.cli import look_pictures  # It imports matplotlib.

        paths = look_pictures.without_pictures(paths, values.show)

    videos, paths = [x for x in paths if is_video(x)], [x for x in paths if not is_video(x)]
    if videos:
        _check_for_videos(values, any_photo=bool(paths))

    def of_video(path: Path) -> Iterator[Row]:
        found = list[Row]()
        for row in stretches(model, path, options, top, values.trace, skipped):
            found += [row] * bool(folders)
            yield row
        if folders and found:
            folders.copy(longest_answer(found))

    def read(positions: Iterable[int]) -> Images:
        return readable(
            ((i, paths[i]) for i in positions), lambda x: read_photo(x, model.pixels), skipped
        )

    if request.deadline is None:
        job = answer_job(model, len(paths), read, request, top)
    else:
        chunks = _chunks(read(range(len(paths))), _FILES_IN_A_DEADLINE)
        parts = ((at, model.classify(x, **options, top=top)) for at, x in chunks)
        job = Job(model.policy(request), [], parts)
    rows = _answers(job, paths, work)
    if values.trace:
        rows = _iterations(model, read(range(len(paths))), paths, top)
    if values.show:
        rows = look_pictures.with_pictures(rows, model, values.show)
    rows = itertools.chain(map(folders.copy, rows) if folders else rows, *map(of_video, videos))
    _print_rows(rows, model, values, top, timed=bool(videos))
    sys.stdout.flush()
    show_skipped(skipped)
    if work or videos:
        _log.info("Ran in %s.", model.runtime.name)
    if folders:
        print(folders.summary(), file=sys.stderr)
    if job.policy.promise:
        print(announced(job.policy.promise), file=sys.stderr)
    if work and (model.default_exit or options.keys() - {"unknown_rate", "confidence"}):
        saved = model.runtime.costs.saved(macs := float(np.mean(work)))
        print(f"Work: {describe_work(macs, saved)}.", file=sys.stderr)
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
