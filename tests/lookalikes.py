"""Photos of different things that resemble each other. Each set has own/CLASS/ and new/CLASS/."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tests import scenes


def write(root, count, make, **classes):
    """`make` takes a class's value in `classes`, and a random state."""
    random = np.random.RandomState(0)
    for split in ("own", "new"):
        for name, value in classes.items():
            for index in range(count):
                scenes.save(make(value, random), root / split / name / f"{index:03}.png")
    return root / "own", root / "new"


def with_grain(image, random):
    pixels = np.asarray(image) + random.normal(0, 2, (image.height, image.width, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def part(has_fault, random):
    """A disc on a belt. Half of the faults are too small to see."""
    draw = ImageDraw.Draw(image := Image.new("RGB", (160, 120), (40, 50, 70)))
    draw.circle(tuple(centre := random.randint(-2, 3, 2) + np.array([80, 60])), 45, "silver")
    if has_fault:
        draw.circle(tuple(centre + random.randint(-20, 21, 2)), random.choice([1, 8]), "brown")
    return with_grain(image, random)


def form(title, random):
    """One letterhead, over lines of figures that never repeat."""
    draw = ImageDraw.Draw(image := Image.new("RGB", (420, 594), "white"))
    draw.rectangle((0, 0, 420, 70), "darkgreen")
    draw.text((30, 85), title, "black", ImageFont.load_default(14))
    for top in range(130, 540, 25):
        draw.text((30, top), str(random.randint(10**9, size=3)), "black")
    return image


def room(has_visitor, random):
    """A fixed camera."""
    scene = scenes.picture(0, (192, 108)).point(lambda level: level // 2)
    if has_visitor:
        left = random.randint(150)
        scene.paste("yellow", (left, 45, left + 40, 100))
    return with_grain(scene, random)
