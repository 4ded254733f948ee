"""Reading a CSV file of classes and their groups, as spreadsheets save it."""

import collections
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from fbjax.inference.taxonomy import Taxonomy
from fbjax.photos.datasets.table import fold, read_table
from fbjax.system.errors import DataError, some_of

_MAX_MEGABYTES = 10
_CLASS_WORDS = ("class", "classes", "label", "labels", "fine", "name", "folder")
_GROUP_WORDS = ("group", "groups", "coarse", "superclass", "supercategory", "parent")


def _pairs(path: str | Path, class_names: Sequence[str]) -> list[tuple[str, str]]:
    known = set(map(fold, class_names))

    def find(cell: str) -> str | None:
        return name if (name := fold(cell)) in known else None

    if not (table := read_table(path, _MAX_MEGABYTES, find, "class", _CLASS_WORDS)):
        return []
    groups = table.values(find, "group", _GROUP_WORDS, ["category"])
    return [(name, groups[row]) for row, name in table.keys.items() if row in groups and find(name)]


def read_taxonomy(path: str | Path, class_names: Sequence[str]) -> Taxonomy:
    """Finds each class's group. Rows about other things, such as a header, are passed over.

    A name matches whatever its letter case, and an underscore matches a space.
    """
    spelling: dict[str, str] = {}
    exact: dict[str, set[str]] = {}
    loose: dict[str, set[str]] = {}
    for name, group in _pairs(path, class_names):
        group = spelling.setdefault(fold(group), unicodedata.normalize("NFC", group))
        exact.setdefault(name, set()).add(group)
        loose.setdefault(fold(name), set()).add(group)
    # Only classes that differ by no more than their case need an exact match.
    alike = collections.Counter(map(fold, class_names))
    groups = {
        name: sorted(loose.get(fold(name), ()) if alike[fold(name)] == 1 else exact.get(name, ()))
        for name in class_names
    }
    if missing := [name for name, found in groups.items() if not found]:
        raise DataError(
            f"{path} gives no group for {some_of(missing)}. It needs a row of class, group."
        )
    for name, found in groups.items():
        if len(found) > 1:
            raise DataError(f"{path} puts {name} in two groups, {found[0]} and {found[1]}.")
    return Taxonomy.from_groups(class_names, [found[0] for found in groups.values()])
