"""What a page is made of."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from fbjax.system.errors import printable


class Picture(NamedTuple):
    """A PNG image and its caption."""

    caption: str
    png: bytes


class Table(NamedTuple):
    """Rows of text under a header. A `folded` one opens with a click."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    folded: bool = False

    @property
    def is_wide(self) -> bool:
        """Whether it needs more than half of a page's width."""
        columns = zip(self.header, *self.rows, strict=True)
        return sum(max(len(str(cell)) for cell in cells) + 2 for cells in columns) > 64

    def text(self) -> str:
        """The caption, and the table in columns: numbers to the right, and words to the left."""
        lines = [[printable(str(cell)) for cell in line] for line in (self.header, *self.rows)]
        columns = []
        for cells in zip(*lines, strict=True):
            numeric = all(re.fullmatch(r"[-\d.,% ]*(\(.*\))?", cell) for cell in cells[1:])
            width, align = max(map(len, cells)), str.rjust if numeric else str.ljust
            columns.append([align(cell, width) for cell in cells])
        aligned = ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))
        return "\n".join([printable(self.caption), *aligned])

    def markdown(self) -> str:
        """The table without its caption."""
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


class Card(NamedTuple):
    """A question, its answer in a few words, and a sentence more."""

    question: str
    answer: str
    detail: str


class Cards(NamedTuple):
    """A row of them."""

    cards: Sequence[Card]


class Thumbnail(NamedTuple):
    """A small JPEG image with a few lines under it."""

    jpeg: bytes
    lines: Sequence[str]


class Gallery(NamedTuple):
    """A grid of them."""

    caption: str
    thumbnails: Sequence[Thumbnail]


Part = Picture | Table | Cards | Gallery


def percent(share: float, decimals: int = 2) -> str:
    """A share from 0 to 1 as a percentage, without the sign."""
    return f"{100 * share:.{decimals}f}"
