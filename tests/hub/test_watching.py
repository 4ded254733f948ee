"""`watch`, with real backbones."""

import itertools

import numpy as np
import pytest
from PIL import Image, ImageDraw

import fbjax
from fbjax.data.image_files import open_image
from tests import lookalikes
from tests.processes import ROOT

pytestmark = pytest.mark.hub


def ring(spot, centre=(200, 150)):
    """A washer on a belt, perhaps with a spot of 24 pixels at this angle."""
    draw = ImageDraw.Draw(image := Image.new("RGB", (400, 300), (45, 60, 50)))
    draw.circle(centre, 110, "silver")
    draw.circle(centre, 35, (45, 60, 50))
    if spot is not None:
        draw.circle((centre[0] + 72 * np.cos(spot), centre[1] + 72 * np.sin(spot)), 12, "sienna")
    return image


def test_a_spot_on_a_still_part_is_reported_while_classify_would(tmp_path):
    def part(is_spotted, random):
        centre = tuple(random.randint(-8, 9, 2) + np.array([200, 150]))
        image = ring(random.uniform(0, 7) if is_spotted else None, centre)
        return lookalikes.with_grain(image, random)

    own, _ = lookalikes.write(tmp_path, 14, part, good=False, spotted=True)
    settings = fbjax.PretrainedSettings()
    data = fbjax.load_folders(own, pretrained=settings)
    fbjax.train_classifier(settings, data, tmp_path / "run")
    model, random = fbjax.load(tmp_path / "run"), np.random.RandomState(1)
    spots = [x for angle in range(7) for x in (*[None] * 8, *[angle] * 20)] + [None] * 8
    frames = [lookalikes.with_grain(ring(spot), random) for spot in spots]
    assert model.classify(frames[8::28]).names == ["spotted"] * 7
    seen = list(model.watch(frames))
    assert [x.name for x in seen] == ["good" if x is None else "spotted" for x in spots]
    assert sum(x.macs > model.macs[0] for x in seen) < 20


@pytest.mark.parametrize("length", [5, 20])
@pytest.mark.parametrize("scene", ["pagoda", "joshua_tree"])
def test_a_subject_in_a_hand_held_scene_is_named_and_let_go(real_data, scene, length):
    model, random = fbjax.load("imagenet"), np.random.RandomState(0)
    scenery = open_image(min(real_data.glob(f"caltech/train/{scene}/*"))).resize((760, 480))
    cup = open_image(ROOT / "docs/coffee.jpg").resize((316, 211), box=(690, 40, 930, 200))
    corners, frames = 60 + random.randint(-6, 7, (30 + length, 2)).cumsum(0).clip(-60, 60), []
    for index, (left, top) in enumerate(corners.tolist()):
        frames.append(scenery.crop((left, top, left + 640, top + 360)))
        if 18 <= index < 18 + length:
            frames[-1].paste(cup, (180, 80))
    wanted = model.classify(frames[18]).names[0]
    named = [x.name == wanted for x in model.watch(frames)]
    assert wanted in ("espresso", "cup")
    assert [key for key, _ in itertools.groupby(named)] == [False, True, False]
    assert named[19] and not named[18 + length + 1]
