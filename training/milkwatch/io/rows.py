"""Splitting a text file into rows of cells."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

from milkwatch.data.spectra import Location
from milkwatch.io.decimals import is_number
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.text import NOT_TEXT, text_lines

HEAD_ROWS = 200  # the header must lie within these
LEADING_CELLS = 64
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_FILLED = re.compile(r"[^\s,;|]")


class NoTableError(InputError):
    """A file or sheet that holds no table of the kind wanted."""


@dataclass
class Row:
    """A row: the cells `first`, then the text `rest`, which has no quotes and is split only when needed."""

    line: int
    first: list[str]
    rest: str | None = None
    separator: str = ","

    @property
    def cells(self) -> list[str]:
        return self.first if self.rest is None else self.first + self.rest.split(self.separator)

    @property
    def length(self) -> int:
        """How many cells there are, without splitting them."""
        return len(self.first) + (0 if self.rest is None else self.rest.count(self.separator) + 1)

    @cached_property
    def filled(self) -> list[str]:
        """The cells, trimmed, up to the last one that holds anything."""
        cells = [cell.strip() for cell in self.cells]
        while not cells[-1]:
            cells.pop()
        return cells

    def cell(self, column: int) -> str:
        """One cell, trimmed, or "" past the end. For a leading cell, the whole row is not split."""
        if column >= LEADING_CELLS:
            cells = self.filled
        elif self.rest is not None and column >= len(self.first):
            cells = self.first + self.rest.split(self.separator, column + 1)
        else:
            cells = self.first
        return cells[column].strip() if column < len(cells) else ""


@dataclass(frozen=True)
class Grid:
    """The rows of a text file or a sheet, without empty ones. `tail` follows `head`, and can be read only once."""

    source: str
    head: list[Row]
    tail: Iterator[Row]
    separator: str | None  # None in a workbook

    def rows(self, start: int) -> Iterator[Row]:
        return chain(self.head[start:], self.tail)

    def place(self, row: Row) -> Location:
        return Location(self.source, row.line)

    @cached_property
    def width(self) -> int:
        """The usual number of cells in a row of data."""
        widths = sorted(len(row.filled) for row in self.head[-9:])
        return widths[len(widths) // 2]


def make_grid(source: str, rows: Iterator[Row], separator: str | None) -> Grid:
    if not (head := list(islice(rows, HEAD_ROWS))):
        raise InputError(f"{source}: the file is empty; it needs a header row and rows of data")
    return Grid(source, head, rows, separator)


def text_grid(source: str, content: bytes, encoding: str | None) -> Grid:
    lines = text_lines(content, source, encoding)
    head = list(islice(lines, HEAD_ROWS))
    if any("\0" in line for line in head):
        raise InputError(f"{source}: {NOT_TEXT}")
    separator = _separator([line[:2000].strip("\r\n") for line in head if _FILLED.search(line)][-10:])
    return make_grid(source, _rows(source, chain(head, lines), separator), separator)


def _separator(lines: Sequence[str]) -> str:
    """The separator that splits these lines into the most numbers."""

    def cells(mark: str) -> list[str]:
        return [cell for line in lines for cell in next(csv.reader([line], delimiter=mark), [])]

    def score(mark: str) -> tuple[int, int]:
        holding = sum(mark in line for line in lines)
        return holding and sum(map(is_number, cells(mark))), holding

    best = max("\t;|,", key=score)
    if not score(best)[1]:
        return " " if score(" ")[1] else ","
    # In "400,5 0,81" the commas are decimal marks, and in "400, 0.81" they are not.
    words = cells(" ")
    spaced = score(" ")[0] >= max(score(best)[0], 1.5 * len(lines))
    decimal = all(is_number(word) and not word.endswith(",") for word in words if "," in word)
    return " " if best == "," and spaced and decimal else best


def _rows(source: str, lines: Iterator[str], separator: str) -> Iterator[Row]:
    line = 1
    for text in lines:
        lines_read = 1
        if '"' in text:
            # The csv module is slow, so it gets only the part of a line that has quotes.
            can_cut = separator != " " and text.count('"') % 2 == 0
            cut = text.find(separator, text.rfind('"')) if can_cut else -1
            quoted = [text[:cut]] if cut > 0 else chain([text], lines)
            reader = csv.reader(quoted, delimiter=separator, strict=True, skipinitialspace=True)
            try:
                row = Row(line, next(reader), text[cut + 1 :].rstrip("\r\n") if cut > 0 else None, separator)
            except csv.Error as error:
                raise InputError(
                    f"{Location(source, line)}: a quote is out of place ({error}); correct or remove it"
                ) from None
            lines_read = reader.line_num
        elif separator == " ":
            row = Row(line, text.split())
        else:
            row = Row(line, [], text.rstrip("\r\n"), separator)
        if _FILLED.search(row.rest or "") or any(map(str.strip, row.first)):
            yield row
        line += lines_read
