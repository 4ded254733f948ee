"""Finding, in a CSV file, the column that names things and the column that classifies them.

Work and memory grow with the number of cells that hold something, whatever the table's shape.
"""

import collections
import csv
import io
import re
import unicodedata
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fbjax.data.text_file import read_text
from fbjax.errors import DataError

Column = dict[int, str]  # The cells that are not empty, by row.
Find = Callable[[str], Hashable | None]  # What a cell names, if anything.
_PLAIN_WORDS = {"name", "names", "label", "labels", "id", "class", "category", "code", "index"}


def fold(name: str) -> str:
    """One spelling for names that differ in letter case, spaces or underscores."""
    return unicodedata.normalize("NFKC", " ".join(name.replace("_", " ").split())).casefold()


def _sheets(path: str | Path, megabytes: int) -> Iterator[list[Column]]:
    """The columns, for each delimiter that gives more than one."""
    text = read_text(path, megabytes)
    if "\0" in text:
        raise DataError(f"{path} is not a CSV file. From a spreadsheet, save it as CSV.")
    for delimiter in (x for x in ",;\t" if x in text):
        columns: dict[int, Column] = collections.defaultdict(dict)
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            for row, cells in enumerate(rows):
                for index, cell in enumerate(cells):
                    if cell := cell.strip():
                        columns[index][row] = cell
        except csv.Error:  # With the wrong delimiter, a line can be one overlong cell.
            continue
        if len(columns) > 1:
            yield [columns[index] for index in sorted(columns)]


def _is_numeric(cells: Collection[str]) -> bool:
    return all(re.fullmatch(r"-?\d+([.,]\d+)?", cell) for cell in cells)


class Table(NamedTuple):
    """A CSV file whose key column has been found.

    Attributes:
      keys: That column.
      others: The rest.
      header: The row that names the columns, if there is one.
    """

    path: str | Path
    keys: Column
    others: list[Column]
    header: int | None

    def headed(self, words: Collection[str]) -> list[Column]:
        """The other columns that one of these words heads."""
        return [x for x in self.others if _is_headed(x, self.header, words)]

    def values(self, find: Find, what: str, *words: Collection[str]) -> Column:
        """The column that classifies the keys. `words` may head it, the surest ones first."""
        rows = {row for row, cell in self.keys.items() if find(cell) is not None}

        def cells(column: Column) -> list[str]:
            return [cell for row, cell in column.items() if row in rows]

        def groups_nothing(column: Column) -> bool:
            return len(set(cells(column))) == len(cells(column))

        def partition(column: Column) -> frozenset[tuple[int, int]]:
            first: dict[str, int] = {}
            return frozenset((i, first.setdefault(x, i)) for i, x in column.items() if i in rows)

        found, *unsure = map(self.headed, words)
        for columns in unsure:  # COCO's `category` is a class's name, and other files' its group.
            found = found or [x for x in columns if not groups_nothing(x)]
        if not found:
            filled = [x for x in self.others if cells(x)]
            numbering = (_is_numeric(cells(x)) and groups_nothing(x) for x in filled)
            found = [x for x, skip in zip(filled, numbering, strict=True) if not skip] or filled
        if len(found) > 1 and len(set(map(partition, found))) == 1:  # Codes beside their names.
            found = [x for x in found if not _is_numeric(cells(x))] or found
        if len({tuple(cells(x)) for x in found}) > 1:
            raise _ambiguous(self.path, found, self.header, what)
        for row, cell in found[0].items() if found else ():
            if "\n" in cell and row in rows:
                raise DataError(f"{self.path} has a quote that row {row + 1} does not close.")
        return found[0] if found else {}


def _is_headed(column: Column, header: int | None, words: Collection[str]) -> bool:
    """For the word 'label': `Label` and `label_name` are, and `label_source` is not."""
    parts = [] if header is None else re.findall(r"[a-z]+", fold(column.get(header, "")))
    telling = set(parts).difference(words)
    return "".join(parts) in words or (telling != set(parts) and telling <= _PLAIN_WORDS)


def _ambiguous(
    path: str | Path, columns: Sequence[Column], header: int | None, what: str
) -> DataError:
    firsts = (x.get(-1 if header is None else header) or next(iter(x.values())) for x in columns)
    shown = ", ".join(ascii(cell[:30]) for cell, _ in zip(firsts, range(4), strict=False))
    return DataError(
        f"{path} has several columns that could be the {what} ({shown}). Head the right one "
        f"'{what}', and give the others other headers or remove them."
    )


def _header(columns: list[Column], first: int, words: Collection[str]) -> int | None:
    """Of the rows above `first`, which may be titles or be about other things, the likeliest."""
    counts = collections.Counter(row for column in columns for row in column if row < first)
    known = {i for x in columns for i in x if i < first and _is_headed(x, i, words)}
    rows = (row for row, count in counts.items() if count > 1 or row in known)
    return max(rows, key=lambda row: (row in known, counts[row], -row), default=None)


def read_table(
    path: str | Path, megabytes: int, find: Find, what: str, words: Collection[str]
) -> Table | None:
    """Takes as the key the column that names the most things. None if no column names any.

    Args:
      find: Maps a cell to the thing that it names.
      what: The header to ask for if the key is in doubt.
      words: Those that may head the key.
    """
    best: list[tuple[Column, dict[int, Hashable]]] = []
    sheet: list[Column] = []

    def count(named: dict[int, Hashable]) -> int:
        return len(set(named.values()))

    for columns in _sheets(path, megabytes):
        names = ({i: y for i, x in c.items() if (y := find(x)) is not None} for c in columns)
        found = [(column, named) for column, named in zip(columns, names, strict=True) if named]
        if found and max(count(x) for _, x in found) > max((count(x) for _, x in best), default=0):
            best, sheet = found, columns
    if not best:
        return None

    # Row numbers and codes can spell the names of numbered classes or files by chance.
    header = _header(sheet, min(min(named) for _, named in best), words)
    best = [x for x in best if not _is_numeric([x[0][row] for row in x[1]])] or best
    best = [x for x in best if _is_headed(x[0], header, words)] or best
    best = [x for x in best if header is None or header in x[0]] or best
    most = max(count(named) for _, named in best)
    best = [x for x in best if count(x[1]) == most]
    if any(named != best[0][1] for _, named in best):
        raise _ambiguous(path, [column for column, _ in best], header, what)
    keys, named = best[0]
    others = [column for column in sheet if column is not keys]
    return Table(path, keys, others, _header(sheet, min(named), words))
