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
      keys: That column, without its header.
      others: The rest.
      header: The row that names the columns, if there is one.
    """

    path: str | Path
    keys: Column
    others: list[Column]
    header: int | None

    def headed(self, words: Collection[str]) -> list[Column]:
        """The other columns whose header has one of these words."""
        return [x for x in self.others if _words(x, self.header).intersection(words)]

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
        return found[0] if found else {}


def _words(column: Column, header: int | None) -> set[str]:
    text = "" if header is None else column.get(header, "")
    return {*re.findall(r"[a-z]+", fold(text)), re.sub("[^a-z]", "", fold(text))}


def _ambiguous(
    path: str | Path, columns: Sequence[Column], header: int | None, what: str
) -> DataError:
    firsts = (x.get(-1 if header is None else header) or next(iter(x.values())) for x in columns)
    shown = ", ".join(ascii(cell[:30]) for cell, _ in zip(firsts, range(4), strict=False))
    return DataError(
        f"{path} has several columns that could be the {what} ({shown}). Head the right one "
        f"'{what}', and give the others other headers or remove them."
    )


def _header(columns: list[Column], first: int) -> int | None:
    """The last row above `first` that has several cells, where a title has one."""
    counts = collections.Counter(row for column in columns for row in column if row < first)
    return max((row for row, count in counts.items() if count > 1), default=None)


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
    header = _header(sheet, min(min(named) for _, named in best))
    best = [x for x in best if not _is_numeric([x[0][row] for row in x[1]])] or best
    best = [x for x in best if _words(x[0], header).intersection(words)] or best
    best = [x for x in best if header is None or header in x[0]] or best
    most = max(count(named) for _, named in best)
    best = [x for x in best if count(x[1]) == most]
    if any(named != best[0][1] for _, named in best):
        raise _ambiguous(path, [column for column, _ in best], header, what)
    keys, named = best[0]

    # Rows above the first known key may be about unknown things. The header is the one above them.
    filled = collections.Counter(row for column in sheet for row in column if row < min(named))
    header = min((row for row, count in filled.items() if count > 1), default=None)
    below = {row: cell for row, cell in keys.items() if header is None or row > header}
    return Table(path, below, [column for column in sheet if column is not keys], header)
