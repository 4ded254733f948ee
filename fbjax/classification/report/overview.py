"""The top of a classifier's report: how good it is, what early exit saves, and what goes wrong."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.stats
from PIL import Image

from fbjax.classification.evaluate import predictions
from fbjax.classification.report.designs import has_state, trade_off_lines
from fbjax.classification.report.text import classes_table, confusions_table, describe_macs
from fbjax.data.image_files import display_name
from fbjax.report import charts, curves
from fbjax.report.charts import COLOURS, Line
from fbjax.report.parts import Card, Cards, Gallery, Part, Picture, Table, Thumbnail, percent
from fbjax.report.saved_run import SavedRun

_WEAK_CLASSES = 10
_PLAIN_THRESHOLD = 0.8  # Fixed, so that nothing is chosen on the test images.


def _flags(row: Mapping[str, Any]) -> str:
    return f"--max_drop={row['max_drop']}" + " --on_average" * row["on_average"]


def _own_exits(run: SavedRun) -> list[dict[str, Any]]:
    return [row for row in run.results["early_exit"] if row["state"] == has_state(run)]


def _full_macs(run: SavedRun) -> float:
    """The work of `classify` with no option."""
    return run.results["macs" if has_state(run) else "size_macs"][-1]


def exits_table(run: SavedRun, both_designs: bool = False) -> Table:
    """What each promise that the calibration supports gives on the test images."""
    sizes, rows = run.results.get("sizes"), []
    for row in run.results["early_exit"] if both_designs else _own_exits(run):
        design = []
        if sizes:
            pixels = ", ".join(str(sizes[t - 1]) for t in row["iterations"])
            design = ["on" if row["state"] else "off", pixels]
        rows.append([_flags(row), *design, describe_macs(row["mean_macs"]), percent(row["top1"])])
    held_out = run.results["images"]["calibration"]
    basis = f"on {held_out:,} held-out images" if held_out else "by cross-validation"
    header = ["Promise", *["State", "Pixels"] * bool(sizes), "Multiply-adds", "Top-1"]
    return Table(f"{run.name}: early exit on the test images, calibrated {basis}", header, rows)


def _accuracy(run: SavedRun) -> Card:
    results = run.results
    top1, count = results["top1"][-1], results["images"]["test"]
    interval = scipy.stats.binomtest(round(top1 * count), count).proportion_ci(method="wilson")
    low, high = (percent(end, 1) for end in interval)
    return Card(
        "How good is it?",
        f"{percent(top1, 1)}% right",
        f"On {count:,} test images of {results['data']}, which has "
        f"{len(results['class_names']):,} classes. The 95% interval is {low} to {high}%.",
    )


def _chosen_exit(run: SavedRun) -> tuple[str, float, float] | None:
    """The flags of the most cautious promise, or else of a plain threshold; the work; top-1."""
    if rows := _own_exits(run):
        return _flags(rows[0]), rows[0]["mean_macs"], rows[0]["top1"]
    if not (curve := run.results["trade_off"].get("stateful" if has_state(run) else "stateless")):
        return None
    at = abs(np.subtract(curve["min_confidence"], _PLAIN_THRESHOLD)).argmin()
    return f"--min_confidence={_PLAIN_THRESHOLD}", curve["mean_macs"][at], curve["top1"][at]


def _saving(run: SavedRun) -> Card:
    question = "What does early exit save?"
    if len(run.results["macs"]) == 1:
        return Card(question, "Nothing", "This network answers only once.")
    if not (chosen := _chosen_exit(run)):
        return Card(question, "Not recorded", "Run fbjax evaluate with --max_drop.")
    flags, macs, top1 = chosen
    saved = 1 - macs / max(_full_macs(run), 1)
    advice = (
        "" if _own_exits(run) else " That promises nothing: for a promise, run fbjax calibrate."
    )
    return Card(
        question,
        f"{saved:.0%} of the work" if saved >= 0.005 else "Nothing",
        f"With {flags}, {percent(top1, 1)}% are right, for {describe_macs(macs)} multiply-adds "
        f"against {describe_macs(_full_macs(run))}.{advice}",
    )


def _answers(run: SavedRun) -> tuple[np.ndarray, np.ndarray, Sequence[str]]:
    return run.samples["test_labels"], run.samples["test_answers"], run.results["class_names"]


def _trouble(run: SavedRun) -> Card:
    question, count = "What does it get wrong?", run.results["images"]["test"]
    wrong = round(count * (1 - run.results["top1"][-1]))
    answer = f"{wrong:,} of {count:,} images"
    if not wrong:
        return Card(question, answer, "It names every test image rightly.")
    if "test_answers" not in run.samples:
        return Card(question, answer, "To list them, run fbjax evaluate.")
    common = predictions.confusions(*_answers(run))[0]
    weakest = predictions.class_scores(*_answers(run))[0]
    return Card(
        question,
        answer,
        f"Most often it takes {common['truth']} for {common['name']} ({common['count']:,} of "
        f"them). It is weakest on {weakest['name']}, with {weakest['top1']:.0%} right.",
    )


def _trade_off(run: SavedRun) -> Picture:
    if not run.results["trade_off"]:
        return curves.against_cost([run], "top1", "Top-1")
    scale, unit = (1e9, "G") if "sizes" in run.results else (1e6, "M")
    lines = trade_off_lines(run.results, scale)
    if chosen := _chosen_exit(run):
        star = {"marker": "*", "markersize": 13, "color": COLOURS[2], "linestyle": "none"}
        lines.append(Line(chosen[0], [chosen[1] / scale], [100 * chosen[2]], star))
    with charts.figure_style():
        figure, x = charts.new_figure(5.6, 3.9), f"Mean multiply-adds for an image ({unit})"
        charts.draw_lines(figure.subplots(), lines, x, "Test top-1 (%)")
        return charts.to_picture("Accuracy against work, as the threshold to stop moves", figure)


def _gallery(run: SavedRun) -> Gallery:
    (labels, found, names), samples, thumbnails = _answers(run), run.samples, []
    files = json.loads(samples["mistake_files"].tobytes()) if "mistake_files" in samples else []
    for index, position in enumerate(samples["mistake_positions"]):
        image = Image.fromarray(samples["mistake_images"][index])
        image.save(jpeg := io.BytesIO(), "JPEG", quality=90, subsampling=0)
        answer = f"{samples['mistake_confidences'][index]:.0%} {names[found[position]]}"
        lines = [names[labels[position]], answer, *map(display_name, files[index : index + 1])]
        thumbnails.append(Thumbnail(jpeg.getvalue(), lines))
    return Gallery("The most confident mistakes: the class, then the answer", thumbnails)


def parts(run: SavedRun) -> Iterator[Part]:
    """The three questions, and then the figures behind them."""
    yield Cards([_accuracy(run), _saving(run), _trouble(run)])
    if len(run.results["macs"]) > 1:
        yield _trade_off(run)
    if "mistake_images" in run.samples:
        yield _gallery(run)
        yield confusions_table(predictions.confusions(*_answers(run)))
        scores = predictions.class_scores(*_answers(run))
        weak = [score for score in scores if score["top1"] not in (None, 1)]
        yield classes_table("The weakest classes", weak[:_WEAK_CLASSES])


def side_by_side(runs: Sequence[SavedRun]) -> Table:
    """The same questions, for several runs."""
    rows = []
    for run in runs:
        chosen = _chosen_exit(run) if run.results["macs"][1:] else None
        early = [chosen[0], percent(chosen[2]), describe_macs(chosen[1])] if chosen else [""] * 3
        top1, images = percent(run.results["top1"][-1]), f"{run.results['images']['test']:,}"
        rows.append([run.name, images, top1, describe_macs(_full_macs(run)), *early])
    figures = ["Top-1", "Multiply-adds"]
    header = ["Run", "Test images", *figures, "Early exit", *figures]
    return Table("Each run, in full and with early exit", header, rows)
