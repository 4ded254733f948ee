"""The report's pictures of a network's features."""

import itertools
from types import SimpleNamespace

import numpy as np

from fbjax.classification.report import representations


def test_long_captions_stay_apart_and_inside_the_picture(monkeypatch):
    name = "Hummer SUV 2000 Mercedes-Benz 300-Class Convertible"
    zeros = np.zeros((2, 5), int)
    samples = {"images": np.zeros((2, 5, 8, 8, 3)), "labels": zeros, "kinship": zeros}
    run = SimpleNamespace(
        name="cars",
        samples={f"neighbour_{key}": value for key, value in samples.items()},
        results={"class_names": [name], "groups": 1},
    )
    monkeypatch.setattr(representations.charts, "to_picture", lambda _, figure: figure)
    figure = representations.neighbours(run)
    figure.draw_without_rendering()
    boxes = [axes.xaxis.label.get_window_extent() for axes in figure.axes]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(box.x0 >= 0 and box.x1 <= figure.bbox.x1 for box in boxes)
