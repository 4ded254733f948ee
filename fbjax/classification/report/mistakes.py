"""What goes wrong in a run: confident mistakes, confusions and weak classes."""

import io
import json
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from fbjax.classification.report.text import classes_table, confusions_table
from fbjax.data.image_files import display_name
from fbjax.inference.predictions import ClassScore, class_scores, confusions
from fbjax.report import charts
from fbjax.report.parts import Gallery, Part, Picture, Table, Thumbnail
from fbjax.report.saved_run import SavedRun
from fbjax.system.errors import printable

_MOST_CLASSES = 16


def answers(run: SavedRun) -> tuple[np.ndarray, np.ndarray, Sequence[str]]:
    """Each scored image's label and most probable class, and the classes' names."""
    return run.samples["test_labels"], run.samples["test_answers"], run.results["class_names"]


def scores_by_class(run: SavedRun) -> list[ClassScore]:
    """Weakest first."""
    each_alone = np.arange(len(run.samples["test_labels"]))
    return class_scores(*answers(run), run.samples.get("test_series", each_alone))


def as_thumbnail(pixels: np.ndarray, *lines: str) -> Thumbnail:
    """An image of a gallery, with these lines under it."""
    Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return Thumbnail(jpeg.getvalue(), lines)


def note_on_boxes(run: SavedRun) -> str:
    """For the caption of a gallery."""
    return ". The box is the closer look" if run.results["closer"] else ""


def _gallery(run: SavedRun) -> Gallery:
    (labels, found, names), samples, thumbnails = answers(run), run.samples, []
    files = json.loads(samples["mistake_files"].tobytes()) if "mistake_files" in samples else []
    for index, position in enumerate(samples["mistake_positions"]):
        answer = f"{samples['mistake_confidences'][index]:.0%} {names[found[position]]}"
        lines = [names[labels[position]], answer, *map(display_name, files[index : index + 1])]
        thumbnails.append(as_thumbnail(samples["mistake_images"][index], *lines))
    caption = "The most confident mistakes: the class, then the answer"
    return Gallery(caption + note_on_boxes(run), thumbnails)


def _confusion_matrix(run: SavedRun) -> Picture:
    """Of many classes, it shows those of the commonest confusions."""
    labels, found, names = answers(run)
    confused = (x[key] for x in confusions(labels, found, names) for key in ("truth", "name"))
    shown = sorted(map(names.index, [*dict.fromkeys([*confused, *names])][:_MOST_CLASSES]))
    counts = np.array([np.bincount(found[labels == x], minlength=len(names))[shown] for x in shown])
    ticks = [textwrap.shorten(names[x], 22, placeholder="") or names[x][:21] + "…" for x in shown]
    ticks = list(map(printable, ticks))
    with charts.figure_style():
        axes = (figure := charts.new_figure(5.6, 4.8)).subplots()
        shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        axes.imshow(np.sqrt(shares), "Blues", vmin=0, vmax=1.1)
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.4 else "black"
            axes.text(
                column, row, counts[row, column], color=colour, ha="center", va="center", size=8
            )
        axes.set_xticks(range(len(shown)), ticks, rotation=45, ha="right", size=8)
        axes.set_yticks(range(len(shown)), ticks, size=8)
        axes.set(xlabel="Taken for", ylabel="Class")
        part = f" of the {len(shown)} most confused classes" * (len(shown) < len(names))
        return charts.to_picture(f"Confusion matrix{part}, in images", figure)


def _classes(run: SavedRun) -> Table:
    table, results = classes_table(scores_by_class(run)), run.results
    if counts := dict(zip(results["class_names"], results.get("class_images", ()), strict=False)):
        rows = [[name, counts[name], *rest] for name, *rest in table.rows]
        table = table._replace(
            header=["Class", "Trained on", "Scored", *table.header[2:]], rows=rows
        )
    return table._replace(folded=len(table.rows) > 2 * _MOST_CLASSES)


def parts(run: SavedRun) -> Iterator[Part]:
    """Those that the run has recorded."""
    if "test_answers" in run.samples:
        yield _confusion_matrix(run)
        yield _classes(run)
        if len(run.results["class_names"]) > _MOST_CLASSES:
            yield confusions_table(confusions(*answers(run)))
    if "mistake_images" in run.samples and not run.results["cross_validated"]:  # Or suspects.
        yield _gallery(run)
