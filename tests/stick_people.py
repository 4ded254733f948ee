"""A constructed MPII: a bright square on a dark ground, with every joint at its centre."""

import json

import numpy as np
import scipy.io
from PIL import Image

FLAGS = (
    *("--image_size=16", "--stem_widths=8", "--stem_strides=2", "--first_kernel=3"),
    *("--widths=8", "--strides=2", "--iterations=2"),
    *("--batch_size=16", "--one_iteration_share=0", "--adam_rate=0.05"),
)


def rows(root, count=40):
    (root / "images").mkdir(parents=True)
    random, people = np.random.default_rng(0), []
    for index in range(count):
        x, y = random.integers(4, 28, 2).tolist()
        image = np.zeros((32, 48, 3), np.uint8)
        image[y - 2 : y + 3, x - 2 : x + 3] = 255
        Image.fromarray(image).save(root / f"images/{index}.png")
        people.append(
            {"image": f"{index}.png", "center": [17, 15], "scale": 0.144}
            | {"joints": [[x + 1, y + 1]] * 16, "joints_vis": [1] * 16}
        )
    return people


def write_json(root, people, folder="annot", names=("train", "valid")):
    (root / folder).mkdir(exist_ok=True)
    for name, part in zip(names, (people[8:], people[:8]), strict=True):
        (root / folder / f"{name}.json").write_text(json.dumps(part))
    return root


def _structs(items):
    array = np.zeros((1, len(items)), [(key, object) for key in items[0]])
    array[0] = [tuple(item.values()) for item in items]
    return array


def write_official(root, people):
    entries = []
    for row in people:
        points = [{"id": i, "x": x, "y": y} for i, (x, y) in enumerate(row["joints"]) if i != 4]
        person = {"x1": 1, "y1": 1, "x2": 7, "y2": 1, "scale": row["scale"]}
        person |= {"objpos": dict(zip("xy", row["center"], strict=True))}
        person |= {"annopoints": {"point": _structs(points)}}
        entries.append({"image": {"name": row["image"]}, "annorect": _structs([person])})
    entries.append({"image": {"name": "unlabelled.jpg"}, "annorect": _structs([{"scale": 1}] * 2)})
    entries.append({"image": {"name": "nobody.jpg"}, "annorect": np.zeros((0, 0))})
    release = {"RELEASE": {"annolist": _structs(entries)}}
    scipy.io.savemat(root / "mpii_human_pose_v1_u12_1.mat", release)
    return root
