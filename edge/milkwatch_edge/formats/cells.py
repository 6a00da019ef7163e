"""The cells of a CSV table: reading numbers, and writing rows that are safe to open in a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TextIO

import numpy as np
import orjson

from milkwatch_edge.arrays import Floats

Cell = str | float | None

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_FORMULA = re.compile(r"'*\s*[=+\-@]")


def key(name: str) -> str:
    """A name without case, spaces or underscores, so that `Total Solids` matches `total_solids`."""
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


class PlainTable(NamedTuple):
    """A table to write. Each row has a cell for each of `columns`, and then a spectrum [channels] on `axis`."""

    columns: Sequence[str]
    axis: Floats
    rows: Iterable[tuple[Sequence[Cell], Floats]]

    def write(self, file: TextIO) -> None:
        write_rows([[*self.columns, *self.axis.tolist()]], file)
        for cells, values in self.rows:
            parts = []
            if cells:
                line = io.StringIO()
                write_rows([cells], line)
                parts.append(line.getvalue().removesuffix("\n"))
            if values.size:  # orjson writes the same digits as the csv module, over ten times as fast
                numbers = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)
                parts.append(numbers[1:-1].decode().replace("null", ""))
            print(*parts, sep=",", file=file)
