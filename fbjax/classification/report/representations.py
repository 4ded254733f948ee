"""Figures 7 and 8 of the Feedback Networks paper: what a network's features hold at each depth."""

import textwrap

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch

from fbjax.report import charts
from fbjax.report.charts import COLOURS
from fbjax.report.parts import Picture
from fbjax.report.saved_run import SavedRun

_KINSHIP = {"Other group": "#999999", "Same group": COLOURS[0], "Same class": COLOURS[4]}
_WITHOUT_GROUPS = {"Other class": _KINSHIP["Other group"], "Same class": _KINSHIP["Same class"]}


def neighbours(run: SavedRun) -> Picture:
    """Each query beside its nearest test image at each depth."""
    images, labels, kinship = (
        run.samples[f"neighbour_{k}"] for k in ("images", "labels", "kinship")
    )
    titles = ["Query", *(f"Iteration {t}" for t in range(1, images.shape[1]))]
    if depths := run.results.get("virtual_depth"):
        titles[1:] = (f"Depth {depth}" for depth in depths)
    columns = [0, *np.unique(np.linspace(1, len(titles) - 1, 4).round().astype(int))]
    with charts.figure_style():
        figure = charts.new_figure(height=0.6 + 1.15 * len(images))
        grid = figure.subplots(len(images), len(columns), squeeze=False)
        for (row, place), axes in np.ndenumerate(grid):
            column = columns[place]
            axes.imshow(images[row, column])
            axes.set(xticks=[], yticks=[])
            name = run.results["class_names"][labels[row, column]]
            axes.set_xlabel(textwrap.fill(name, 14, max_lines=3, placeholder="…"), fontsize=7)
            axes.set_title(titles[column] * (row == 0), fontsize=9)
            colour = list(_KINSHIP.values())[kinship[row, column]] if column else "white"
            axes.spines[:].set(color=colour, linewidth=4)
        legend = _KINSHIP if run.results["groups"] else _WITHOUT_GROUPS
        keys = [Patch(color=colour, label=label) for label, colour in reversed(legend.items())]
        figure.legend(handles=keys, loc="outside lower center", ncols=3)
        compared = "features" if depths else "logits"
        return charts.to_picture(f"{run.name}: nearest test images by the {compared}", figure)


def timed_tsne(run: SavedRun) -> Picture:
    """Each image's path through one embedding, darker with depth, and ending in a dot."""
    points, labels = run.samples["tsne_points"], run.samples["tsne_labels"]
    with charts.figure_style():
        figure = charts.new_figure(height=4.6)
        axes, keys = figure.subplots(), []
        for label, colour in zip(np.unique(labels), COLOURS, strict=False):
            paths = points[:, labels == label]
            for t in range(1, len(paths)):
                shade = to_rgba(colour, 0.7 * t / (len(paths) - 1))
                segments = list(paths[t - 1 : t + 1].swapaxes(0, 1))
                axes.add_collection(LineCollection(segments, color=shade, linewidth=0.9))
            axes.scatter(paths[-1, :, 0], paths[-1, :, 1], s=12, color=colour)
            name = run.results["class_names"][label]
            keys.append(Patch(color=colour, label=name if len(name) <= 26 else name[:25] + "…"))
        axes.set(xticks=[], yticks=[], xlabel="t-SNE axis 1", ylabel="t-SNE axis 2")
        figure.legend(handles=keys, loc="outside lower center", ncols=2)
        return charts.to_picture(
            f"{run.name}: timed t-SNE, from light (early) to a dot (last)", figure
        )
