"""The cells of a CSV table: which are numbers, and text that is safe to open in a spreadsheet."""

import csv
import math
import re
from collections.abc import Iterable
from typing import TextIO

Cell = str | float | None

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_FORMULA = re.compile(r"'*\s*[=+\-@]")


def key(name: str) -> str:
    """What `Total Solids` and `total_solids` have in common."""
    return "".join(name.replace("_", " ").split()).casefold()


def number(cell: str) -> float:
    """The finite decimal number in a cell, or NaN. Python's `float` would also take `1_0` and `inf`."""
    value = float(cell) if _NUMBER.fullmatch(cell := cell.strip()) else math.nan
    return value if math.isfinite(value) else math.nan


def guarded(text: str) -> str:
    """Text with an apostrophe before it where a spreadsheet would take it for a formula."""
    return f"'{text}" if _FORMULA.match(text) and math.isnan(number(text)) else text


def unguarded(cell: str) -> str:
    """The inverse of `guarded`."""
    return cell[1:] if cell.startswith("'") and guarded(cell[1:]) == cell else cell


def write_rows(rows: Iterable[Iterable[Cell]], file: TextIO) -> None:
    """Numbers keep every digit. None and NaN are empty cells."""
    csv.writer(file, lineterminator="\n").writerows(map(_written, row) for row in rows)


def _written(cell: Cell) -> Cell:
    if isinstance(cell, str):
        return guarded(cell.replace("\r\n", "\n").replace("\r", "\n"))  # csv leaves a lone CR unquoted
    return None if cell is None or math.isnan(cell) else cell
