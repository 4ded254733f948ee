"""Frames in which a small square of one colour lies anywhere in a cluttered scene."""

import numpy as np
from PIL import Image

COLOURS = {"yellow": (250, 250, 150), "pink": (250, 150, 250), "cyan": (150, 250, 250)}
SIDE = 24


def frame(name, seed, size=(160, 90), corner=None):
    """The image, and the subject's box."""
    random = np.random.RandomState(seed)
    patches = random.randint(20, 120, (3, 4, 3)).astype(np.uint8)
    image = Image.fromarray(patches).resize(size)
    room = np.subtract(size, SIDE)
    left, top = random.randint(room).tolist() if corner is None else (room * corner).tolist()
    image.paste(COLOURS[name], box := (left, top, left + SIDE, top + SIDE))
    return image, box


def write(root, count, seed=0, sizes=((160, 90),)):
    """Returns each file's box."""
    boxes = {}
    for index in range(count):
        (folder := root / [*COLOURS][index % len(COLOURS)]).mkdir(parents=True, exist_ok=True)
        size = sizes[index % len(sizes)]
        image, boxes[folder / f"{index}.png"] = frame(folder.name, 1000 * seed + index, size)
        image.save(folder / f"{index}.png")
    return boxes
