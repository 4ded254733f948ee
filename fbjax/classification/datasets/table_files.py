"""The columns of a CSV file, of a list with spaces between its fields, or of JSON records.

Work and memory grow with the number of cells that hold something, whatever the table's shape.
"""

import collections
import contextlib
import csv
import io
import json
import re
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

from fbjax.data.text_file import read_text
from fbjax.errors import DataError

Column = dict[int, str]  # The cells that are not empty, by row.
_Row = Iterable[tuple[Hashable, str]]  # Each cell, beside what tells its column.


def _columns(rows: Iterable[_Row]) -> list[Column]:
    columns: dict[Hashable, Column] = collections.defaultdict(dict)
    for row, cells in enumerate(rows):
        for key, cell in cells:
            if cell := cell.strip():
                columns[key][row] = cell
    return list(columns.values())


def _delimited(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _spaced(text: str) -> Iterator[list[str]]:
    """If the lines differ in their number of fields, the files' or classes' names hold spaces."""
    lines = [line.strip().replace("\t", " ") for line in text.splitlines()]
    rows = list(_delimited("\n".join(lines), " "))
    widths = {len(row) for row in rows if row and not row[0].startswith("#")}
    for line, row in zip(lines, rows, strict=False):
        named = re.fullmatch(r'([^"]*?\.[a-zA-Z]{3,4}) +([^"]+)', line)
        if named and (len(widths) > 1 or " " in named[1]):
            yield list(named.groups())
        else:
            yield [row[0], " ".join(row[1:])] if row and len(widths) > 1 else row


def _cell(value: Any) -> str:
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if value is None or value == []:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _json_rows(path: str | Path, text: str) -> list[_Row]:
    """Objects, in a list or one on each line, or else one object from files to classes."""
    records, decoder, at, space = list[Any](), json.JSONDecoder(), 0, re.compile(r"\s*")
    try:
        while (at := space.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            value, at = decoder.raw_decode(text, at)
            records += value if isinstance(value, list) else [value]
        rows = [{key: _cell(x) for key, x in record.items()} for record in records]
    except (ValueError, RecursionError, AttributeError) as error:
        raise DataError(f"{path} is not a list of JSON objects: {error}.") from error
    if len(rows) == 1:
        return [enumerate(pair) for pair in rows[0].items()]
    return [{key: key for row in rows for key in row}.items(), *(row.items() for row in rows)]


def readings(path: str | Path, megabytes: int) -> Iterator[list[list[Column]]]:
    """The ways to split a file into columns. Each list is for when the one before is of no use."""
    text = read_text(path, megabytes)
    if "\0" in text:
        raise DataError(f"{path} is not a CSV file. From a spreadsheet, save it as CSV.")
    if re.match(r'\s*(\[\s*)?\{\s*"', text):
        yield [_columns(_json_rows(path, text))]
        return
    for ways in ([_delimited(text, x) for x in ",;\t|" if x in text], [_spaced(text)]):
        sheets = []
        for rows in ways:
            with contextlib.suppress(csv.Error):  # The wrong delimiter can give an overlong cell.
                sheets.append(_columns(map(enumerate, rows)))
        yield [sheet for sheet in sheets if len(sheet) > 1]
