"""Reading a CSV file of classes and their groups, as spreadsheets save it."""

import codecs
import csv
import io
import itertools
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from fbjax.classification.taxonomy import Taxonomy
from fbjax.errors import DataError

Column = tuple[str, ...]
_GROUP_HEADERS = {"group", "coarse", "superclass", "category", "parent"}


def _fold(name: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(name.replace("_", " ").split())).casefold()


def _decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")  # Excel's plain CSV on Windows.


def _tables(text: str) -> list[list[Column]]:
    """The columns, for each delimiter."""
    tables = []
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        cells = ([cell.strip() for cell in row] for row in rows)
        tables.append(list(itertools.zip_longest(*cells, fillvalue="")))
    return tables


def _pairs(tables: list[list[Column]], known: set[str], path: str | Path) -> list[tuple[str, str]]:
    """Class and group, from the column that names the most classes and the one that suits it."""
    choices = [(column, table) for table in tables if len(table) > 1 for column in table]
    names, table = max(choices, key=lambda c: len(known & set(map(_fold, c[0]))), default=((), []))
    if not (rows := [row for row, name in enumerate(names) if _fold(name) in known]):
        return []
    others = [c for c in table if c is not names and any(c[row] for row in rows)]
    if len(others) > 1:
        headed = [c for c in others if _GROUP_HEADERS & set(map(_fold, c[: rows[0]]))]
        others = (
            headed or [c for c in others if not all(c[row].isdecimal() for row in rows)] or others
        )
    if len(others) > 1:
        raise DataError(f"{path} has several columns that could be the group. Head one 'group'.")
    return [(names[row], groups[row]) for groups in others for row in rows if groups[row]]


def read_taxonomy(path: str | Path, class_names: Sequence[str]) -> Taxonomy:
    """Finds each class's group. Rows about other things, such as a header, are passed over.

    A name matches whatever its letter case, and an underscore matches a space.
    """
    try:
        tables = _tables(_decode(Path(path).expanduser().read_bytes()))
    except (OSError, UnicodeError, csv.Error) as error:
        cause = getattr(error, "strerror", None) or "it is not a CSV file"
        raise DataError(f"Cannot read the taxonomy {path}: {cause}.") from error
    pairs = _pairs(tables, set(map(_fold, class_names)), path)

    spelling: dict[str, str] = {}
    exact: dict[str, set[str]] = {}
    loose: dict[str, set[str]] = {}
    for name, group in pairs:
        group = spelling.setdefault(_fold(group), unicodedata.normalize("NFC", group))
        exact.setdefault(name, set()).add(group)
        loose.setdefault(_fold(name), set()).add(group)
    # Only classes that differ by no more than their case need an exact match.
    folded = list(map(_fold, class_names))
    groups = {
        name: sorted(loose.get(key, ()) if folded.count(key) == 1 else exact.get(name, ()))
        for name, key in zip(class_names, folded, strict=True)
    }
    if missing := [name for name, found in groups.items() if not found]:
        listed = ", ".join(missing[:5]) + (f" and {len(missing) - 5} more" if missing[5:] else "")
        raise DataError(f"{path} gives no group for {listed}. It needs a row of class, group.")
    for name, found in groups.items():
        if len(found) > 1:
            raise DataError(f"{path} puts {name} in two groups, {found[0]} and {found[1]}.")
    return Taxonomy.from_groups(class_names, [found[0] for found in groups.values()])
