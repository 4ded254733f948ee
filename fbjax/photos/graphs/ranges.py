"""Measuring the range of each layer's input, for int8.

The ranges depend far more on the backbone than on the photos. So they come from views of two sample
photos, which lets any saved model be converted, and always to the same weights.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from fbjax.deploy.builder import Graph
from fbjax.deploy.openvino_graph import OpenVinoGraph
from fbjax.photos.backbones.multiscale import BackbonePass
from fbjax.photos.graphs.looks import Backbone
from fbjax.system.progress import with_progress

_VIEWS = 12


def _views(size: int) -> list[np.ndarray]:
    """Crops at many scales, in other colours and lights, and some on a plain ground."""
    from sklearn.datasets import load_sample_images  # Only now, since it is slow to import.

    random, photos, views = np.random.RandomState(0), load_sample_images().images, []
    for index in range(_VIEWS):
        photo = photos[index % 2]
        side = round(len(photo) * random.uniform(0.25, 1))
        top, left = random.randint(np.subtract(photo.shape[:2], side - 1))
        crop = photo[top : top + side, left : left + side, random.permutation(3)]
        view = np.array(
            Image.fromarray(255 - crop if index % 5 == 4 else crop).resize((size, size))
        )
        if index % 3 == 2:
            view[: size // 4] = view[-size // 4 :] = 255 * (index % 2)
        views.append(view[None])
    return views


def measure_ranges(backbone: Backbone, looks: Sequence[BackbonePass]) -> dict[str, np.ndarray]:
    """Over all of these looks, so that they can share their weights."""
    views, rows = _views(backbone.pixels.size), []
    for look in with_progress(dict.fromkeys(looks), "Converting to int8", "looks"):
        backbone.embed(g := Graph(), "images", look)
        outputs = {}
        for name, (x, axes) in g.layer_inputs.items():
            kinds = (g.ReduceMin, g.ReduceMax, g.ReduceMean)
            outputs[name] = g.Concat(*(f(x, axes) for f in kinds), axis=0), np.float32
        run = OpenVinoGraph(g.model({"images": backbone.port}, outputs), batch_size=1)
        rows += [run([view]) for view in views]
    seen = {k: np.reshape(x, (len(x), 3, -1)) for k, *x in zip(outputs, *rows, strict=True)}
    return {k: np.stack([x[:, 0].min(0), x[:, 1].max(0), x[:, 2].mean(0)]) for k, x in seen.items()}
