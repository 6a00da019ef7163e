"""Reading a workbook's sheets as rows of cells, and choosing the table that is meant."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from milkwatch.columns import key
from milkwatch.io.rows import Grid, NoTableError, Row, make_grid, text_grid
from milkwatch.io.sources import check_size
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.text import UNKNOWN_FORMAT

ZIP = b"PK\x03\x04"
OLE = b"\xd0\xcf\x11\xe0"
# calamine holds every cell up to the furthest row and column. A sheet may span this many, and ten for each in use.
SPARE_CELLS = 5_000_000
_BOOK = "xl/workbook.xml"
_LINKS = "xl/_rels/workbook.xml.rels"
_FILLED_CELL = re.compile(rb""" r=["']([A-Z]+[0-9]+)[^>]*+(?<!/)>(?!</)""")


def _sheets(source: str, content: bytes, wanted: str | None) -> dict[str, Grid]:
    """The sheet `wanted`; or, with none named, each visible one that holds anything."""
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
            if rows := [*_rows(book.get_sheet_by_name(name, load_merged_cells=False))]:
                found[name] = make_grid(place, iter(rows), None)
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


def _rows(sheet: CalamineSheet) -> Iterator[Row]:
    for line, cells in enumerate(sheet.to_python(skip_empty_area=False), 1):
        if cells.count("") < len(cells):
            texts = [repr(cell).removesuffix(".0") if type(cell) is float else str(cell) for cell in cells]
            if any(map(str.strip, texts)):
                yield Row(line, texts)


def read_grids(content: bytes, path: Path, encoding: str | None, sheet: str | None) -> dict[str, Grid]:
    """A workbook's sheets by name, or a text file as one sheet."""
    if content.startswith((ZIP, OLE)):
        return _sheets(str(path), content, sheet)
    return {"": text_grid(str(path), content, encoding)}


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
