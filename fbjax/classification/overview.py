"""The top of a classifier's report: how good it is, what early exit saves, and what goes wrong."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from fbjax.classification import predictions
from fbjax.classification.evaluation_text import classes_table, confusions_table, describe_macs
from fbjax.classification.pretrained.report import trade_off_lines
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
    rows = run.results.get("early_exit", [])
    return [row for row in rows if row.get("state") == run.settings.get("state")]


def _full_macs(run: SavedRun) -> float:
    """The work of `classify` with no option."""
    alone = "sizes" in run.results and not run.settings["state"]
    return run.results["size_macs" if alone else "macs"][-1]


def early_exits(run: SavedRun, both_designs: bool = False) -> Table:
    """What each promise that the calibration supports gives on the test images."""
    sizes, rows = run.results.get("sizes"), []
    for row in run.results["early_exit"] if both_designs and sizes else _own_exits(run):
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
    results, z = run.results, 1.96
    top1, count = results["top1"][-1], results["images"]["test"]
    # Wilson's interval, which holds for few images and near 100%.
    centre, spread = top1 * count + z**2 / 2, z * np.sqrt(top1 * (1 - top1) * count + z**2 / 4)
    low, high = (percent(abs(centre + sign * spread) / (count + z**2), 1) for sign in (-1, 1))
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
    if not (curve := run.results.get("trade_off")):
        return None
    if "sizes" in run.results:
        curve = curve["stateful" if run.settings["state"] else "stateless"]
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
    results = run.results
    if "trade_off" not in results:
        return curves.against_cost([run], "top1", "Top-1")
    scale, unit = (1e9, "G") if "sizes" in results else (1e6, "M")

    def line(label: str, macs: Any, top1: Any, **style: Any) -> Line:
        return Line(label, np.divide(macs, scale), np.multiply(top1, 100), style)

    if "sizes" in results:
        lines = trade_off_lines(results)
    else:
        curve, dots = results["trade_off"], {"color": COLOURS[-1], "linestyle": "none"}
        lines = [
            line("Early exit", curve["mean_macs"], curve["top1"]),
            line("Each iteration", results["macs"], results["top1"], **dots),
        ]
    if chosen := _chosen_exit(run):
        star = {"marker": "*", "markersize": 13, "color": COLOURS[2], "linestyle": "none"}
        lines.append(line(chosen[0], [chosen[1]], [chosen[2]], **star))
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
    """A run from the first release lacks its answers, so its mistakes cannot be shown."""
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
    header = [
        "Run",
        "Test images",
        "Top-1",
        "Multiply-adds",
        "Early exit",
        "Top-1",
        "Multiply-adds",
    ]
    return Table("Each run, in full and with early exit", header, rows)
