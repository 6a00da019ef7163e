"""CSV that is safe to open in a spreadsheet, and the plain table written as such."""

import csv
import math
import re
from collections.abc import Iterable
from typing import TextIO

from milkwatch.columns import has, number
from milkwatch.spectra import Spectra

Cell = str | float | None

_FORMULA = re.compile(r"'*\s*[=+\-@]")


def guarded(text: str) -> str:
    """Text with an apostrophe before it where a spreadsheet would take it for a formula."""
    return f"'{text}" if _FORMULA.match(text) and math.isnan(number(text)) else text


def unguarded(cell: str) -> str:
    """The inverse of `guarded`."""
    return cell[1:] if cell.startswith("'") and guarded(cell[1:]) == cell else cell


def write_rows(rows: Iterable[Iterable[Cell]], file: TextIO) -> None:
    """Numbers keep every digit. None and NaN are empty cells."""
    csv.writer(file, lineterminator="\n").writerows(map(_written, row) for row in rows)


def write_table(spectra: Spectra, file: TextIO) -> None:
    """The plain table, which reads back to the same axis, values and columns. Open `file` as UTF-8."""
    columns = dict(spectra.columns)
    if spectra.simulated and not has(spectra, "simulated"):
        columns["simulated"] = ["true"] * len(spectra)
    write_rows([[*columns, *spectra.axis.tolist()]], file)
    rows = zip(spectra.values, *columns.values(), strict=True)
    write_rows(([*cells, *values.tolist()] for values, *cells in rows), file)


def _written(cell: Cell) -> Cell:
    if isinstance(cell, str):
        return guarded(cell.replace("\r\n", "\n").replace("\r", "\n"))  # csv leaves a lone CR unquoted
    return None if cell is None or math.isnan(cell) else cell
