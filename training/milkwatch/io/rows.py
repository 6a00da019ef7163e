"""Splitting a text file or a workbook's sheets into rows of cells, and choosing the table that is meant."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from milkwatch.columns import key
from milkwatch.data.spectra import Location
from milkwatch.io.decimals import is_number
from milkwatch.io.sources import check_size
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.text import NOT_TEXT, UNKNOWN_FORMAT, text_lines

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

HEAD_ROWS = 200  # the header must lie within these
LEADING_CELLS = 64
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_FILLED = re.compile(r"[^\s,;|]")
ZIP = b"PK\x03\x04"
OLE = b"\xd0\xcf\x11\xe0"
# calamine holds every cell up to the furthest row and column. A sheet may span this many, and ten for each in use.
SPARE_CELLS = 5_000_000
_BOOK = "xl/workbook.xml"
_LINKS = "xl/_rels/workbook.xml.rels"
_FILLED_CELL = re.compile(rb""" r=["']([A-Z]+[0-9]+)[^>]*+(?<!/)>(?!</)""")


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


def _text_grid(source: str, content: bytes, encoding: str | None) -> Grid:
    lines = text_lines(content, source, encoding)
    head = list(islice(lines, HEAD_ROWS))
    if any("\0" in line for line in head):
        raise InputError(f"{source}: {NOT_TEXT}")
    separator = _separator([line[:2000].strip("\r\n") for line in head if _FILLED.search(line)][-10:])
    rows = _rows(source, chain(head, lines), separator)
    if not (first_rows := list(islice(rows, HEAD_ROWS))):
        raise InputError(f"{source}: the file is empty; it needs a header row and rows of data")
    return Grid(source, first_rows, rows, separator)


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


def _sheets(source: str, content: bytes, wanted: str | None) -> dict[str, Grid]:
    """The sheet `wanted`; or, with none named, each visible one that holds anything."""
    # Only a workbook needs the `train` extra.
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    found = {}
    try:
        archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(ZIP) else None
        if archive:
            check_size(sum(part.file_size for part in archive.infolist()), source)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        if wanted and len(book.sheet_names) > 1:
            names = [name for name in book.sheet_names if key(name) == key(wanted)]
            if not names:
                raise InputError(
                    f"{source}: there is no sheet {wanted!r}; it has {', '.join(book.sheet_names)}"
                )
        for name in names:
            place = f"{source}, sheet {name!r}" if len(book.sheet_names) > 1 else source
            if archive:
                _check_extent(_sheet_xml(archive, name), place)
            if rows := [*_sheet_rows(book.get_sheet_by_name(name, load_merged_cells=False))]:
                found[name] = Grid(place, rows[:HEAD_ROWS], iter(rows[HEAD_ROWS:]), separator=None)
    except (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError) as error:
        raise InputError(f"{source}: as a workbook it is unreadable ({error}), so {UNKNOWN_FORMAT}") from None
    if not found:
        raise InputError(f"{source}: the workbook is empty")
    return found


def _sheet_xml(archive: zipfile.ZipFile, name: str) -> bytes:
    """A sheet's XML. It is empty unless the archive is an .xlsx file."""
    parts = archive.namelist()
    if _BOOK not in parts or _LINKS not in parts:
        return b""
    book, links = (ElementTree.fromstring(archive.read(part)) for part in (_BOOK, _LINKS))
    own = [sheet for sheet in book.iterfind(".//{*}sheet") if sheet.get("name") == name]
    ids = [value for sheet in own for label, value in sheet.items() if label.endswith("}id")]
    targets = tuple(link.get("Target", "").lstrip("/") for link in links if link.get("Id") in ids)
    return b"".join(archive.read(part) for part in parts if part.endswith(targets))


def _check_extent(xml: bytes, place: str) -> None:
    """Refuse a sheet that one distant cell makes too large to load. Cells that are only formatted do not count."""
    cells = _FILLED_CELL.findall(xml)
    if not cells:
        return
    letters = max({cell.rstrip(b"0123456789") for cell in cells}, key=lambda name: (len(name), name))
    columns = sum(26**power * (letter - ord("@")) for power, letter in enumerate(reversed(letters)))
    rows = int(re.sub(rb"\D", b"", cells[-1]))
    if rows * columns > SPARE_CELLS + 10 * len(cells):
        raise InputError(
            f"{place}: its cells reach to row {rows} and column {letters.decode()}, with next to nothing between; "
            "delete those that lie far outside the table"
        )


def _sheet_rows(sheet: CalamineSheet) -> Iterator[Row]:
    for line, cells in enumerate(sheet.to_python(skip_empty_area=False), 1):
        if cells.count("") < len(cells):
            texts = [repr(cell).removesuffix(".0") if type(cell) is float else str(cell) for cell in cells]
            if any(map(str.strip, texts)):
                yield Row(line, texts)


def read_grids(content: bytes, path: Path, encoding: str | None, sheet: str | None) -> dict[str, Grid]:
    """A workbook's sheets by name, or a text file as one sheet."""
    if content.startswith((ZIP, OLE)):
        return _sheets(str(path), content, sheet)
    return {"": _text_grid(str(path), content, encoding)}


def read_one_table[Table](
    tables: dict[str, Grid], read: Callable[[Grid], Table], path: Path, option: str
) -> Table:
    """What `read` gives for the only sheet that has such a table. `option` is how a user names a sheet."""
    found = {}
    errors = []
    for name, table in tables.items():
        try:
            found[name] = read(table)
        except NoTableError as error:
            errors.append(error)
        except InputError as error:  # a faulty table may still be the one that is meant
            hint = f". To read another sheet, name it with {option}" if len(tables) > 1 else ""
            raise InputError(f"{error}{hint}") from None
    if len(found) > 1:
        raise InputError(
            f"{path}: the sheets {', '.join(map(repr, found))} could each be meant; name one with {option}"
        )
    if not found:
        raise errors[0]
    return next(iter(found.values()))
