"""MPII Human Pose (Andriluka et al., 2014), in HRNet's and mmpose's layout or the official one."""

import functools
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fbjax.data.array_cache import reader_version
from fbjax.data.image_files import open_image
from fbjax.data.mat_file import as_list, read_mat
from fbjax.data.records import Source, file_state, fingerprint, open_cache
from fbjax.pose.joints import head_sizes
from fbjax.pose.people import CROP_SCALE, People, PoseData, cut_window
from fbjax.system.errors import DataError, require
from fbjax.system.paths import local_path

_HEIGHT = 200  # MPII's scale is a person's height over this many pixels.
_HEADS = 4.8  # MPII derives that height as this many diagonals of the head box.
_MARGIN, _LOWER = 1.25, 0.075  # Newell's window: wider than that height, and lower, for the feet.
_JSON = (("annot", "train", "valid"), ("annotations", "mpii_train", "mpii_val"))
_OFFICIAL = "mpii_human_pose_v1_u12_*.mat"


def _people(rows: list[dict[str, Any]]) -> People:
    """Reads HRNet's form of a row. MPII counts pixels from 1."""
    centres = np.array([row["center"] for row in rows], float).reshape(len(rows), 2) - 1
    heights = _HEIGHT * np.array([row["scale"] for row in rows], float)
    joints = np.array([row["joints"] for row in rows], float).reshape(len(rows), 16, 2) - 1
    annotated = np.array([row["joints_vis"] for row in rows]).reshape(len(rows), 16) > 0
    annotated &= np.isfinite(joints).all(-1) & (heights > 0)[:, None]
    return People(
        np.array([Path(row["image"]).name for row in rows]),
        np.column_stack([centres[:, 0], centres[:, 1] + _LOWER * heights, _MARGIN * heights]),
        np.where(annotated[..., None], joints, 0),
        annotated,
        np.outer(heights / _HEADS, [0, 0, 1, 0]),  # Only the diagonal's length matters.
    )


def _read_json(path: Path) -> People:
    try:
        return _people(json.loads(path.read_text("utf-8-sig")))
    except KeyError as error:
        raise DataError(
            f"{path} has people without {error}. Unlabelled ones cannot be used."
        ) from error
    except (OSError, ValueError, TypeError) as error:
        raise DataError(f"{path} is missing, damaged or not a list of MPII people.") from error


def _with_head_boxes(people: People, path: Path) -> People:
    if not path.exists():
        return people
    boxes = np.reshape(read_mat(path, "headboxes_src")[0], (4, -1)).T - 1
    if len(boxes) != len(people.images):
        raise DataError(f"{path} has {len(boxes)} people, and the list has {len(people.images)}.")
    return people._replace(head_boxes=boxes)


def _read_official(path: Path) -> People:
    (release,), rows, boxes = read_mat(path, "RELEASE"), [], []
    try:
        for entry in as_list(release["annolist"]):
            for person in as_list(entry["annorect"]):
                if not (isinstance(person, dict) and isinstance(person.get("annopoints"), dict)):
                    continue  # The official test set is unlabelled.
                joints = np.full((16, 2), np.nan)
                for point in as_list(person["annopoints"]["point"]):
                    joints[int(point["id"])] = point["x"], point["y"]
                row = {"image": entry["image"]["name"], "joints": joints, "joints_vis": [1] * 16}
                centre = [person["objpos"]["x"], person["objpos"]["y"]]
                rows.append(row | {"center": centre, "scale": person["scale"]})
                boxes.append([person[side] - 1.0 for side in ("x1", "y1", "x2", "y2")])
        return _people(rows)._replace(head_boxes=np.reshape(boxes, (len(rows), 4)))
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise DataError(f"{path} is not MPII's annotation file: {error!r}.") from error


def read_people(source: Path) -> tuple[People, np.ndarray]:
    """Everyone, and which of them are for the test."""
    for folder, *names in _JSON:
        train, test = (source / folder / f"{name}.json" for name in names)
        if train.exists():
            truth = "gt_valid.mat" if folder == "annot" else "mpii_gt_val.mat"
            parts = _read_json(train), _with_head_boxes(_read_json(test), test.with_name(truth))
            people = People(*map(np.concatenate, zip(*parts, strict=True)))
            return people, np.arange(len(people.images)) >= len(parts[0].images)
    for path in [*source.glob(_OFFICIAL), *source.glob("*/" + _OFFICIAL)]:
        people = _read_official(path)
        return people, people.held_out(0.1)
    raise DataError(
        f"{source} has no annot/train.json, annotations/mpii_train.json or {_OFFICIAL}."
    )


def _crops(folder: Path, people: People, rows: np.ndarray, size: int) -> Iterator:
    read = functools.lru_cache(1)(functools.partial(open_image, upright=False))
    for row in rows:
        window = people.windows[row] * (1, 1, CROP_SCALE)
        yield cut_window(read(folder / people.images[row]), window, size), row


def load_mpii(
    source: str | Path, image_size: int = 256, *, data_dir: str | Path | None = None
) -> PoseData:
    """Reads a local copy. Its validation list is the test; with none, a tenth of the images is.

    Args:
      source: The folder that holds images/ and the annotations.
      image_size: The side of a person's window, in the network's pixels.
      data_dir: The TFDS cache.
    """
    require(image_size in range(16, 513, 4), "image_size must be a multiple of 4, from 16 to 512.")
    source = local_path(source)
    people, is_test = read_people(source)
    usable = people.annotated.any(-1)
    skipped = [f"A person in {name} has no annotated joint." for name in people.images[~usable]]
    splits = {"train": np.flatnonzero(usable & ~is_test), "test": np.flatnonzero(usable & is_test)}
    if not all(map(len, splits.values())):
        raise DataError(f"{source} needs people with annotated joints, to train on and to test.")
    if len(headless := people.images[usable & ~(head_sizes(people.head_boxes) > 0)]):
        raise DataError(f"A person in {headless[0]} has an empty head box, so cannot be scored.")
    files = [source / "images" / name for name in np.unique(people.images[usable])]
    if missing := [path for path in files if not path.is_file()]:
        raise DataError(f"{len(missing):,} annotated images are missing, such as {missing[0]}.")

    size = round(CROP_SCALE * image_size)
    rows = {k: _crops(source / "images", people, v, size) for k, v in splits.items()}
    annotations = hashlib.sha256(b"".join(x.tobytes() for x in (*people, is_test))).hexdigest()
    state = (annotations, list(map(file_state, files)))
    crops, metadata = open_cache(
        (state, reader_version()), size, lambda: Source(None, rows), data_dir
    )
    identity = fingerprint(metadata, annotations)
    return PoseData(
        "MPII", crops["train"], crops["test"], people, image_size, identity, tuple(skipped)
    )
