"""Reading a CSV file of classes and their groups, as spreadsheets save it."""

import codecs
import csv
import io
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from fbjax.errors import DataError
from fbjax.feedback.taxonomy import Taxonomy


def _fold(name: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(name.replace("_", " ").split())).casefold()


def _decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")  # Excel's plain CSV on Windows.


def _readings(text: str) -> list[list[tuple[str, str]]]:
    """The rows as pairs of class and group, for each delimiter and each order of columns."""
    readings = []
    for delimiter in ",;\t":
        table = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        rows = [[cell.strip() for cell in row if cell.strip()] for row in table]
        pairs = [(row[0], row[1]) for row in rows if len(row) >= 2]
        readings += [pairs, [(second, first) for first, second in pairs]]
    return readings


def read_taxonomy(path: str | Path, class_names: Sequence[str]) -> Taxonomy:
    """Finds each class's group. Rows about other things, such as a header, are passed over.

    A name matches whatever its letter case, and an underscore matches a space.
    """
    try:
        readings = _readings(_decode(Path(path).expanduser().read_bytes()))
    except (OSError, UnicodeError, csv.Error) as error:
        cause = getattr(error, "strerror", None) or "it is not a CSV file"
        raise DataError(f"Cannot read the taxonomy {path}: {cause}.") from error
    known = set(map(_fold, class_names))
    pairs = max(readings, key=lambda pairs: len(known & {_fold(name) for name, _ in pairs}))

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
