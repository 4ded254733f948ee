"""How the first release read a folder. A run that it began resumes on exactly those images.

It added val/ to train/, kept copies, and skipped or misread a few kinds of file.
"""

import csv
import io
import itertools
from collections.abc import Sequence
from pathlib import Path

from PIL import ExifTags, Image, ImageOps

from fbjax.classification.datasets.csv_table import fold
from fbjax.classification.datasets.layout import LabelledFile, labelled_files
from fbjax.classification.datasets.taxonomy_file import MAX_MEGABYTES, Pairs
from fbjax.data import rgb
from fbjax.data.image_files import display_name, find_images, visible_entries
from fbjax.data.text_file import read_text

_GROUP_HEADERS = {"group", "coarse", "superclass", "category", "parent"}
_TRAIN = ("train", "training")
_TEST = ("test", "testing", "val", "valid", "validation")  # The first one present is the test.


def list_class_folders(source: Path) -> dict[str, list[LabelledFile]]:
    """The files of 'train', and perhaps of 'test'."""
    folders = {path.name.casefold(): path for path in visible_entries(source) if path.is_dir()}
    train, held_out = ([folders[x] for x in names if x in folders] for names in (_TRAIN, _TEST))
    if not train or not any(path.is_dir() for path in visible_entries(train[0])):
        train, held_out = [source], []

    def below(root: Path) -> dict[Path, tuple[str, ...]]:
        above = {path: path.relative_to(root).parts[:-1] for path in find_images(root)}
        return {path: tuple(map(display_name, parts)) for path, parts in above.items()}

    splits = {"train": train + held_out[1:]} | ({"test": held_out[:1]} if held_out else {})
    return {
        split: [file for root in roots for file in labelled_files(below(root))]
        for split, roots in splits.items()
    }


def to_rgb(image: Image.Image) -> Image.Image:
    """An upright RGB image."""
    if image.format == "HEIF":
        raise Image.UnidentifiedImageError
    image.load()
    if rgb.is_deep(image):
        exif, image = image.getexif(), rgb.to_8_bits(image, image, rgb.full_scale(image))
        image.getexif()[ExifTags.Base.Orientation] = exif.get(ExifTags.Base.Orientation, 1)
    return rgb.on_white(ImageOps.exif_transpose(image))


def taxonomy_pairs(path: str | Path, class_names: Sequence[str]) -> Pairs:
    """Class and group. Where several columns could be either, it guessed."""
    text, known, choices = read_text(path, MAX_MEGABYTES), set(map(fold, class_names)), []
    for delimiter in ",;\t":
        lines = csv.reader(io.StringIO(text, ""), delimiter=delimiter, skipinitialspace=True)
        table = list(itertools.zip_longest(*([x.strip() for x in y] for y in lines), fillvalue=""))
        choices += [(column, table) for column in table if table[1:]]
    names, table = max(choices, key=lambda x: len(known & set(map(fold, x[0]))), default=((), []))
    rows = [row for row, name in enumerate(names) if fold(name) in known]
    others = [x for x in table if x is not names and any(x[row] for row in rows)]
    headed = [x for x in others if _GROUP_HEADERS & set(map(fold, x[: rows[0]]))]
    worded = [x for x in others if not all(x[row].isdecimal() for row in rows)]
    return [(names[i], x[i]) for x in (headed or worded or others)[:1] for i in rows if x[i]]
