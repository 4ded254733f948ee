"""Printing rows as JSON or CSV. Each goes out as it comes, so memory does not grow with them."""

import csv
import io
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any

Row = dict[str, Any]


def print_json(rows: Iterable[Row]) -> None:
    """One list, with a line for each row."""
    print("[", end="")
    for index, row in enumerate(rows):
        print("," * bool(index), "\n ", json.dumps(row), sep="", end="", flush=True)
    print("\n]")


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.6f}"
    if not isinstance(value, str):
        return value
    # A spreadsheet would run such a cell as a formula. The apostrophe marks it as text.
    is_formula = value.startswith(("\t", "\r")) or value.lstrip().startswith(("=", "+", "-", "@"))
    return "'" * is_formula + value.encode(errors="replace").decode()


def print_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """With the header even if there are no rows."""
    for row in itertools.chain([header], rows):
        # With "\n" as its line's end, the writer would leave a carriage return unquoted.
        csv.writer(line := io.StringIO()).writerow(map(_cell, row))
        print(line.getvalue().removesuffix("\r\n"), flush=True)
