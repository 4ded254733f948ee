"""A picture of what each iteration saw of one photo, and what it answered."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.patches import Rectangle

from fbjax.data.image_files import full_size, open_image
from fbjax.photos.classifier import Classifier
from fbjax.report import charts
from fbjax.report.parts import Picture
from fbjax.system.errors import printable

_SHOWN_SIDE = 720  # Pixels.


class Seen(NamedTuple):
    """One look: its box, the side at which that was seen, and its answer."""

    box: Sequence[int]
    side: int
    name: str
    confidence: float


def draw_looks(file: Path, looks: Sequence[Seen], title: str) -> Picture:
    """The photo with each look's box, and beside it what each saw."""
    image = open_image(file, _SHOWN_SIDE)
    width, height = full_size(image)
    shape = min(max(width / height, 0.75), 2)
    with charts.figure_style():
        figure = charts.new_figure(2.2 * (shape + len(looks)), 2.75)
        whole, *panels = figure.subplots(1, 1 + len(looks), width_ratios=[shape] + [1] * len(looks))
        whole.imshow(image, extent=(0, width, height, 0))
        whole.set_title(textwrap.fill(printable(title), int(26 * shape), max_lines=2), fontsize=10)
        for t, (axes, look) in enumerate(zip(panels, looks, strict=True)):
            (left, top, right, bottom), colour = look.box, charts.COLOURS[t % len(charts.COLOURS)]
            outline: Any = {"fill": False, "color": colour, "linewidth": 2.5, "clip_on": False}
            whole.add_patch(Rectangle((left, top), right - left, bottom - top, **outline))
            scaled = np.multiply(look.box, 2 * image.size) / (2 * (width, height))
            axes.imshow(image.resize((look.side,) * 2, box=tuple(scaled)))
            axes.spines[:].set(color=colour, linewidth=2.5)
            name = textwrap.shorten(printable(look.name), 22, placeholder="") or look.name[:22]
            axes.set_title(f"{t + 1}. {printable(name)}, {look.confidence:.0%}", fontsize=10)
            axes.set_xlabel(f"{look.side} pixels")
        for axes in (whole, *panels):
            axes.set(xticks=[], yticks=[])
        return charts.to_picture(title, figure)


def seen_in(model: Classifier, files: Sequence[Path]) -> list[list[Seen]]:
    """Every look at each file."""
    steps = list(model.stream(files))
    sides = model.network.depths.get("sizes") or [model.pixels.side] * len(steps)
    return [
        [
            Seen(step.boxes[i].tolist(), side, step.names[i], step.probabilities[i].max())
            for step, side in zip(steps, sides, strict=True)
        ]
        for i in range(len(files))
    ]
