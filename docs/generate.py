"""Redraws the tables and figures of the manual from docs/results: python -m docs.generate"""

import re
from pathlib import Path

from docs import figures, tables

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def with_tables(page: str) -> str:
    """Fills each marked block with the function of that name in `tables`."""
    return _BLOCK.sub(lambda m: f"{m[1]}{getattr(tables, m[2])().markdown()}\n{m[3]}", page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(with_tables(path.read_text("utf-8")), "utf-8")
    for name, picture in figures.pictures():
        (ROOT / "docs" / "figures" / f"{name}.png").write_bytes(picture.png)
