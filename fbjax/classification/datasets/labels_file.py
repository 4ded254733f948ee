"""Reading a CSV file of image files and their classes, as Kaggle's data sets have."""

import collections
import re
from collections.abc import Iterator
from pathlib import Path

from fbjax.classification.datasets.csv_table import Column, Table, fold, read_table
from fbjax.classification.datasets.layout import SPLIT_WORDS, LabelledFile, Listing, find_splits
from fbjax.data.image_files import display_name, find_images, is_image_name
from fbjax.errors import DataError, some_of

MAX_MEGABYTES = 100
_PATH_WORDS = ("file", "filename", "fname", "filepath", "filepaths", "path")
_FILE_WORDS = (*_PATH_WORDS, "image", "img", "photo")
_CLASS_WORDS = ("class", "classes", "classname", "label", "labels")
_MISSING = ("NA", "N/A", "#N/A", "NaN", "nan", "NULL")  # As R, Excel and databases write a gap.
_LIKELY_WORDS = ("category", "target", "species", "breed")


class _Files:
    """Finds a file by the end of its path, with or without its extension."""

    def __init__(self, source: Path):
        self.paths, top = list(find_images(source)), display_name(source.resolve().name)
        self._whole: dict[str, Path] = {}
        self._by_ending: dict[str, list[Path]] = collections.defaultdict(list)
        for path in self.paths:
            relative = display_name(path.relative_to(source).as_posix())
            self._whole[relative] = path
            parts = [top, *relative.split("/")]
            for start in range(len(parts)):
                ending = "/".join(parts[start:]).casefold()
                for key in (ending, ending.rpartition(".")[0]):
                    self._by_ending[key].append(path)
        # A path from another machine must agree in a folder's name, and not in the file's alone.
        self._anchored = {f"{top}/{x}": path for x, path in self._whole.items()}
        self._anchored |= {x: path for x, path in self._whole.items() if "/" in x}

    def matches(self, cell: str) -> list[Path]:
        parts = [x for x in re.split(r"[/\\]", display_name(cell)) if x not in ("", ".")]
        if (name := "/".join(parts)) in self._whole:
            return [self._whole[name]]
        endings = ("/".join(parts[start:]) for start in range(len(parts))[-16:])
        anchored = next((self._anchored[x] for x in endings if x in self._anchored), None)
        return [anchored] if anchored else self._by_ending.get(name.casefold(), [])

    def find(self, cell: str) -> Path | None:
        return next(iter(self.matches(cell)), None)


def _take_split_column(table: Table) -> tuple[Table, Column]:
    """A column that holds the names of splits, and the table without it."""
    for column in table.headed(("split", "set", "subset", "dataset", "partition", "usage")):
        cells = {row: fold(cell) for row, cell in column.items() if row > (table.header or 0)}
        if set(cells.values()) & SPLIT_WORDS.keys():
            if unknown := sorted(set(cells.values()) - SPLIT_WORDS.keys()):
                raise DataError(
                    f"{table.path} has a split called {some_of(unknown)}. Use train, val or test."
                )
            rest = [x for x in table.others if x is not column]
            return table._replace(others=rest), {i: SPLIT_WORDS[x] for i, x in cells.items()}
    return table, {}


def _unlisted(paths: list[Path], labels: str | Path) -> Iterator[str]:
    by_folder = collections.defaultdict(list)
    for path in paths:
        by_folder[display_name(str(path.parent))].append(display_name(path.name))
    for folder, names in by_folder.items():
        yield f"{labels} gives no labels for {some_of(names)} in {folder}."


def list_from_labels(source: Path, labels: str | Path, to_train: bool = True) -> Listing:
    """The images below `source` that the file labels. A column or the folders give their splits."""
    files = _Files(source)
    if not (table := read_table(labels, MAX_MEGABYTES, files.find, "file", _FILE_WORDS)):
        raise DataError(
            f"{labels} names none of the {len(files.paths):,} images in {source}. It needs a "
            "column of file names or paths, and a column of classes."
        )
    table, splits = _take_split_column(table)
    classes = table.values(files.find, "class", _CLASS_WORDS, _LIKELY_WORDS)
    roots = {root: split for split, found in find_splits(source).items() for root in found}

    chosen: dict[Path, tuple[str, str]] = {}
    absent, first = [], next(row for row, cell in table.keys.items() if files.find(cell))
    first = first if table.header is None else table.header
    for row, cell in table.keys.items():
        if len(found := files.matches(cell)) > 1:
            raise DataError(
                f"{cell} in {labels} could be {found[0]} or {found[1]}. Give each file's path "
                "there, or give as --source the one folder that it describes."
            )
        if not found:
            absent += [cell] * (row > first or is_image_name(Path(cell)))  # Else it is a title.
        elif classes.get(row, "NA") not in _MISSING:
            folder = next((roots[x] for x in found[0].parents if x in roots), "train")
            entry = (display_name(classes[row]), splits.get(row, folder))
            if (earlier := chosen.setdefault(found[0], entry)) != entry:
                both = " and as ".join(f"{name} ({split})" for name, split in (earlier, entry))
                raise DataError(f"{labels} lists {cell} twice, as {both}. Keep one row.")

    listed: dict[str, list[LabelledFile]] = {"train": []}
    for path in (path for path in files.paths if path in chosen):
        name, split = chosen[path]
        listed.setdefault(split, []).append(LabelledFile(path, name))
    if (count := len({file.name for file in listed["train"]})) < 2 and to_train:
        raise DataError(f"{labels} gives {count} classes for the training images, and needs two.")
    left_out = list(_unlisted([path for path in files.paths if path not in chosen], labels))
    if absent:
        left_out.append(f"{labels} names files that are not in {source}: {some_of(absent)}.")
    return Listing(listed, left_out)
