"""A workbook's sheets as rows of cells."""

import io
import zipfile
from collections.abc import Iterable

from milkwatch.columns import key
from milkwatch.reading.content import UNKNOWN_FORMAT, check_size
from milkwatch.reading.rows import Grid, Row, grid
from milkwatch_edge.errors import InputError

ZIP, OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def is_workbook(content: bytes) -> bool:
    return content.startswith((ZIP, OLE))


def sheets(source: str, content: bytes, wanted: str | None) -> dict[str, Grid]:
    """The sheet `wanted`; or, with none named, each visible one that holds anything."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        if content.startswith(ZIP):
            check_size(
                sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()), source
            )
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        if wanted and len(book.sheet_names) > 1:
            names = [name for name in book.sheet_names if key(name) == key(wanted)]
            if not names:
                raise InputError(
                    f"{source}: there is no sheet {wanted!r}; it has {', '.join(book.sheet_names)}"
                )
        found = {
            name: _rows(
                book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            )
            for name in names
        }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{source}: as a workbook it is unreadable ({error}), so {UNKNOWN_FORMAT}") from None
    if not any(found.values()):
        raise InputError(f"{source}: the workbook is empty")
    return {
        name: grid(f"{source}, sheet {name!r}" if len(book.sheet_names) > 1 else source, iter(rows), None)
        for name, rows in found.items()
        if rows
    }


def _rows(cells: Iterable[Iterable[object]]) -> list[Row]:
    rows = (Row(line, [*map(_text, row)]) for line, row in enumerate(cells, 1))
    return [row for row in rows if any(map(str.strip, row.first))]


def _text(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
