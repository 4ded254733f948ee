"""What goes wrong in a run: suspect labels, confident mistakes, confusions and weak classes."""

import io
import json
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from fbjax.classification.evaluate.predictions import ClassScore, class_scores, confusions
from fbjax.classification.report.text import classes_table, confusions_table
from fbjax.data.image_files import display_name
from fbjax.errors import printable
from fbjax.report import charts
from fbjax.report.parts import Gallery, Part, Picture, Table, Thumbnail
from fbjax.report.saved_run import SavedRun

_MOST_CLASSES, _MOST_SUSPECTS = 16, 200


def answers(run: SavedRun) -> tuple[np.ndarray, np.ndarray, Sequence[str]]:
    """Each scored image's label and most probable class, and the classes' names."""
    return run.samples["test_labels"], run.samples["test_answers"], run.results["class_names"]


def scores_by_class(run: SavedRun) -> list[ClassScore]:
    """Weakest first."""
    each_alone = np.arange(len(run.samples["test_labels"]))
    return class_scores(*answers(run), run.samples.get("test_series", each_alone))


def _thumbnail(pixels: np.ndarray, *lines: str) -> Thumbnail:
    Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return Thumbnail(jpeg.getvalue(), lines)


def _boxes(run: SavedRun) -> str:
    return ". The box is the closer look" * run.results["closer"]


def _file_of(suspect: dict) -> str:
    return display_name(Path(suspect["file"]).name) if suspect["file"] else f"#{suspect['index']}"


def _suspects(run: SavedRun) -> Iterator[Part]:
    rows, names = run.results["suspects"], run.results["class_names"]
    shown = zip(rows, run.samples["suspect_images"], run.samples["suspect_labels"], strict=False)
    for place, (row, images, labels) in enumerate(shown, 1):
        own = _thumbnail(images[0], row["truth"], f"{row['name']}?", _file_of(row))
        alike = [_thumbnail(x, names[y]) for x, y in zip(images[1:], labels[1:], strict=True)]
        caption = f"Suspect label {place}, and the photos that are most like it"
        yield Gallery(caption + _boxes(run) * (place == 1), [own, *alike])
    listed = [[_file_of(row), row["truth"], row["name"]] for row in rows[:_MOST_SUSPECTS]]
    caption = f"{len(rows):,} suspect labels, likeliest first"
    caption += ". The rest are in results.json" * (len(listed) < len(rows))
    yield Table(caption, ["File", "Filed as", "Looks like"], listed, folded=True)


def _gallery(run: SavedRun) -> Gallery:
    (labels, found, names), samples, thumbnails = answers(run), run.samples, []
    files = json.loads(samples["mistake_files"].tobytes()) if "mistake_files" in samples else []
    for index, position in enumerate(samples["mistake_positions"]):
        answer = f"{samples['mistake_confidences'][index]:.0%} {names[found[position]]}"
        lines = [names[labels[position]], answer, *map(display_name, files[index : index + 1])]
        thumbnails.append(_thumbnail(samples["mistake_images"][index], *lines))
    caption = "The most confident mistakes: the class, then the answer"
    return Gallery(caption + _boxes(run), thumbnails)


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
    if "suspect_images" in run.samples:
        yield from _suspects(run)
    if "test_answers" in run.samples:
        yield _confusion_matrix(run)
        yield _classes(run)
        if len(run.results["class_names"]) > _MOST_CLASSES:
            yield confusions_table(confusions(*answers(run)))
    if "mistake_images" in run.samples and not run.results["cross_validated"]:  # Or suspects.
        yield _gallery(run)
