"""Charts, in the style that every figure shares."""

import io
import itertools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fbjax.report.parts import Picture

# Okabe and Ito's colours, which stay distinct with any common kind of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_STROKES = (("-", "o"), ("--", "s"), (":", "^"), ("-.", "D"))


class Line(NamedTuple):
    """One series. `style` holds arguments for matplotlib's `plot`, and `spread` gives a band."""

    label: str
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    style: dict[str, Any] | None = None
    spread: np.ndarray | None = None


def figure_style() -> Any:
    """A context for drawing. Users' names stay text in it, even between dollar signs."""
    return matplotlib.rc_context(
        {"text.parse_math": False, "font.size": 10, "legend.fontsize": 9, "legend.frameon": False}
    )


def new_figure(width: float = 4.8, height: float = 3.4) -> Figure:
    """A figure that belongs to no window, so drawing it changes nothing in a notebook."""
    return Figure(figsize=(width, height), layout="constrained")


def to_picture(caption: str, figure: Figure) -> Picture:
    """Renders a figure."""
    png = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # About letters that the font lacks.
        figure.savefig(png, format="png", dpi=130, metadata={"Software": None})
    return Picture(caption, png.getvalue())


def draw_lines(axes: Axes, lines: Sequence[Line], x: str, y: str, log: str = "") -> None:
    """Draws lines, alike if of one label. `log` names the log axes: '', 'x', 'y' or 'xy'."""
    styles = itertools.cycle(itertools.product(_STROKES, COLOURS))
    style_of = dict(zip(dict.fromkeys(line.label for line in lines), styles, strict=False))
    named = {}
    for line in lines:
        (dashes, mark), colour = style_of[line.label]
        marker = mark if len(line.x) <= 12 else None
        style: Any = {"color": colour, "linestyle": dashes, "marker": marker, "markersize": 4}
        (drawn,) = axes.plot(line.x, line.y, **(style | (line.style or {})))
        named[line.label] = drawn
        if line.spread is not None:
            low, high = np.subtract(line.y, line.spread), np.add(line.y, line.spread)
            axes.fill_between(line.x, low, high, color=drawn.get_color(), alpha=0.2, linewidth=0)
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        if name in log:
            axes.set(**{f"{name}scale": "log"})
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
    if "x" not in log and all(isinstance(value, int) for line in lines for value in line.x):
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.set(xlabel=x, ylabel=y)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    named.pop("", None)
    if len(named) > 1:
        columns = 2 if max(map(len, named)) < 25 else 1
        axes.figure.legend(named.values(), named.keys(), loc="outside lower center", ncols=columns)


def line_chart(caption: str, lines: Sequence[Line], x: str, y: str, log: str = "") -> Picture:
    """One set of axes, as for `draw_lines`."""
    with figure_style():
        figure = new_figure(height=3.2 + 0.13 * len({line.label for line in lines}))
        draw_lines(figure.subplots(), lines, x, y, log)
        return to_picture(caption, figure)
