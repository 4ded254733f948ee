"""Stanford Cars (Krause et al., 2013), from a local copy: the official download is gone."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fbjax.classification.datasets.cache import load_through_cache
from fbjax.classification.datasets.car_bodies import body_taxonomy
from fbjax.classification.datasets.image_data import ImageData
from fbjax.data.array_cache import reader_version
from fbjax.data.class_folders import list_class_folders
from fbjax.data.framing import Framing
from fbjax.data.image_files import open_image
from fbjax.data.mat_file import as_list, read_mat
from fbjax.data.records import Source, file_state
from fbjax.data.text_file import read_text
from fbjax.system.errors import DataError

_NAME = "Stanford Cars"
_LABELLED_TEST = "cars_test_annos_withlabels.mat"
_SIDES = ("bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2")
_OVERHANG = 1.05  # A box that passes the image's edge by no more than this is cut to fit.


class _Car(NamedTuple):
    path: Path
    label: int
    box: tuple[int, ...]


def _find(source: Path, name: str) -> Path | None:
    places = (source, source / "devkit", source / "car_devkit" / "devkit")
    return next((place / name for place in places if (place / name).is_file()), None)


def _car(folder: Path, row: dict, origin: Path) -> _Car:
    try:
        name = Path(row.get("fname") or row["relative_im_path"]).name
        x1, y1, x2, y2 = (int(row[side]) for side in _SIDES)
        return _Car(folder / name, int(row["class"]) - 1, (x1 - 1, y1 - 1, x2, y2))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise DataError(f"{origin} lacks a file name, a box or a class: {error}.") from error


def _image_folder(source: Path, name: str) -> Path:
    return source / name / name if (source / name / name).is_dir() else source / name


def _annotations(source: Path) -> tuple[list[str], dict[str, list[_Car]]] | None:
    """The class names and each split's cars, or None if there is no annotation file."""
    splits: dict[str, list[_Car]] = {"train": [], "test": []}
    if (train := _find(source, "cars_train_annos.mat")) and not (source / "car_ims").is_dir():
        if not (test := _find(source, _LABELLED_TEST)):
            raise DataError(f"{source} lacks {_LABELLED_TEST}. cars_test_annos.mat has no labels.")
        for split, path in (("train", train), ("test", test)):
            folder = _image_folder(source, f"cars_{split}")
            splits[split] = [_car(folder, r, path) for r in as_list(*read_mat(path, "annotations"))]
        return as_list(*read_mat(train.with_name("cars_meta.mat"), "class_names")), splits
    if single := _find(source, "cars_annos.mat"):
        if (source / "cars_train").is_dir() and not (source / "car_ims").is_dir():
            raise DataError(
                f"{single} numbers the images of car_ims/, which are not those of cars_train/. "
                f"Add the devkit folder and {_LABELLED_TEST}, or use a copy in class folders."
            )
        names, rows = map(as_list, read_mat(single, "class_names", "annotations"))
        for row in rows:
            car = _car(_image_folder(source, "car_ims"), row, single)
            splits["test" if row.get("test") else "train"].append(car)
        return names, splits
    return None


def _csv_annotations(source: Path) -> tuple[list[str], dict[str, list[_Car]]] | None:
    """Kaggle's copy in class folders has rows of file, box and class in anno_SPLIT.csv."""
    places = (source, source.parent, source.parent.parent)  # It may be car_data/car_data/.
    if not (top := next((x for x in places if (x / "anno_train.csv").is_file()), None)):
        return None
    files = list_class_folders(source).files
    names = sorted({file.name for found in files.values() for file in found})
    splits: dict[str, list[_Car]] = {}
    for split in ("train", "test"):
        path = top / f"anno_{split}.csv"
        rows = {row[0]: row[1:5] for row in csv.reader(read_text(path, 10).splitlines()) if row}
        splits[split] = []
        for file in files.get(split, ()):
            box = dict(zip(_SIDES, rows.get(file.path.name, ()), strict=False))
            row = {"fname": file.path.name, "class": names.index(file.name) + 1, **box}
            splits[split].append(_car(file.path.parent, row, path))
    return names, splits


def _read(cars: list[_Car], framing: Framing, crop: bool) -> Iterator:
    for path, label, (x1, y1, x2, y2) in cars:
        image = open_image(path, upright=False)
        if crop:
            width, height = image.size
            if not (0 <= x1 < x2 <= width * _OVERHANG and 0 <= y1 < y2 <= height * _OVERHANG):
                raise DataError(
                    f"The box ({x1}, {y1}, {x2}, {y2}) does not fit {path}, of {width} x {height} "
                    "pixels. If the images are already cropped or resized, pass --nocrop."
                )
            image = image.crop((x1, y1, min(x2, width), min(y2, height)))
        yield framing.fit(image), label


def load_annotated_cars(
    source: Path, framing: Framing, crop: bool, data_dir: str | Path | None
) -> ImageData | None:
    """None if the folder has no annotation file."""
    if not source.is_dir():
        raise DataError(f"{source} is not a folder. Check --source.")
    found = _annotations(source) or (crop and _csv_annotations(source.absolute()))
    if not found:
        return None
    names, splits = found
    cars = splits["train"] + splits["test"]
    if missing := [car.path for car in cars if not car.path.is_file()]:
        raise DataError(f"{len(missing):,} annotated images are missing, such as {missing[0]}.")

    def open_source() -> Source:
        return Source(body_taxonomy(names), {k: _read(v, framing, crop) for k, v in splits.items()})

    state = (names, splits, crop, [file_state(car.path) for car in cars])
    return load_through_cache(_NAME, (state, reader_version()), framing, open_source, data_dir)
