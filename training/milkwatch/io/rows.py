"""Text as rows of cells."""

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

HEAD = 200  # rows in which the header must lie
LEADING = 64  # cells
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_FILLED = re.compile(r"[^\s,;|]")


class NoTableError(InputError):
    """A file or sheet that holds no table of the kind wanted."""


@dataclass
class Row:
    """The cells `first`, then those of `rest`, which holds no quote and is split only on demand."""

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
        """A leading cell costs no split of the whole row, and any others share one."""
        if column >= LEADING:
            cells = self.filled
        elif self.rest is not None and column >= len(self.first):
            cells = self.first + self.rest.split(self.separator, column + 1)
        else:
            cells = self.first
        return cells[column].strip() if column < len(cells) else ""


@dataclass(frozen=True)
class Grid:
    """The rows of a text file or a sheet that hold anything: the first `HEAD` of them, and the others."""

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
        """How many cells a row of data fills."""
        widths = sorted(len(row.filled) for row in self.head[-9:])
        return widths[len(widths) // 2]


def grid(source: str, rows: Iterator[Row], separator: str | None) -> Grid:
    if not (head := list(islice(rows, HEAD))):
        raise InputError(f"{source}: the file is empty; it needs a header row and rows of data")
    return Grid(source, head, rows, separator)


def text_grid(source: str, content: bytes, encoding: str | None) -> Grid:
    lines = text_lines(content, source, encoding)
    head = list(islice(lines, HEAD))
    if any("\0" in line for line in head):
        raise InputError(f"{source}: {NOT_TEXT}")
    separator = _separator([line[:2000].strip("\r\n") for line in head if _FILLED.search(line)][-10:])
    return grid(source, _rows(source, chain(head, lines), separator), separator)


def _separator(lines: Sequence[str]) -> str:
    """The one that lays bare the most numbers."""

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
        count = 1
        if '"' not in text:
            row = (
                Row(line, text.split()) if separator == " " else Row(line, [], text.rstrip("\r\n"), separator)
            )
        else:
            # The csv module is slow, so it gets only the part of a line that has quotes.
            cut = (
                text.find(separator, text.rfind('"')) if separator != " " and text.count('"') % 2 == 0 else -1
            )
            quoted = [text[:cut]] if cut > 0 else chain([text], lines)
            reader = csv.reader(quoted, delimiter=separator, strict=True, skipinitialspace=True)
            try:
                row = Row(line, next(reader), text[cut + 1 :].rstrip("\r\n") if cut > 0 else None, separator)
            except csv.Error as error:
                raise InputError(
                    f"{Location(source, line)}: a quote is out of place ({error}); correct or remove it"
                ) from None
            count = reader.line_num
        if _FILLED.search(row.rest or "") or any(map(str.strip, row.first)):
            yield row
        line += count
