"""One file of any kind as `Spectra`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from milkwatch.columns import has, key
from milkwatch.data.spectra import Spectra
from milkwatch.io.content import unpacked
from milkwatch.io.orientation import Down, find_axis
from milkwatch.io.rows import SEPARATORS, Grid, NoTableError, text_grid
from milkwatch.io.settings import Input
from milkwatch.io.sources import sample_name
from milkwatch.io.table import read_table
from milkwatch.io.transposed import read_transposed
from milkwatch.io.workbook import is_workbook, sheets
from milkwatch.io.xy import axis_first, without_remarks
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.instruments import read_scans
from milkwatch_edge.formats.instruments.scans import Scans
from milkwatch_edge.formats.text import as_text


def read_file(path: Path, settings: Input, *, alone: bool, forgiving: bool) -> Spectra:
    """A file's one spectrum is named after it, unless the file is a plain table read `alone`."""
    content = unpacked(path)
    if (scans := read_scans(content, str(path))) is not None:
        return _from_scans(scans, path)
    tables = grids(content, path, settings.encoding, settings.sheet)
    del content

    def read(grid: Grid) -> Spectra:
        grid = axis_first(grid)
        found = find_axis(grid, settings)
        down = isinstance(found, Down)
        if isinstance(found, Down):
            spectra = read_transposed(without_remarks(grid, found), found, settings)
        else:
            spectra = read_table(grid, found.row, settings, forgiving)
        if len(spectra) == 1 and not has(spectra, "sample") and (down or not alone):
            spectra = replace(spectra, columns={"sample": [sample_name(path)], **spectra.columns})
        kind = f"text separated by {SEPARATORS[grid.separator]}" if grid.separator else "a workbook"
        flags = next((cells for name, cells in spectra.columns.items() if key(name) == "simulated"), ())
        return replace(
            spectra,
            formats=[f"{kind}, spectra in {'columns' if down else 'rows'}"],
            simulated=any(flag.casefold() == "true" for flag in flags),
        )

    return only_one(tables, read, path, "--sheet")


def grids(content: bytes, path: Path, encoding: str | None, sheet: str | None) -> dict[str, Grid]:
    if is_workbook(content):
        return sheets(str(path), content, sheet)
    return {"": text_grid(str(path), as_text(content, path, encoding))}


def only_one[Read](tables: dict[str, Grid], read: Callable[[Grid], Read], path: Path, option: str) -> Read:
    """What the one readable sheet holds."""
    found, faults = {}, []
    for name, grid in tables.items():
        try:
            found[name] = read(grid)
        except NoTableError as error:
            faults.append(error)
        except InputError as error:  # a faulty table may still be the one that is meant
            hint = f". To read another sheet, name it with {option}" * (len(tables) > 1)
            raise InputError(f"{error}{hint}") from None
    if len(found) > 1:
        raise InputError(
            f"{path}: the sheets {', '.join(map(repr, found))} could each be meant; name one with {option}"
        )
    if not found:
        raise faults[0]
    return next(iter(found.values()))


def _from_scans(scans: Scans, path: Path) -> Spectra:
    name, count = sample_name(path), len(scans.values)
    given = scans.names or [""] * count
    columns = {"sample": [name] if count == 1 else [own or f"{name} #{n}" for n, own in enumerate(given, 1)]}
    if any(scans.times):
        columns["time"] = list(scans.times)
    places = [str(path)] if count == 1 else [f"{path}, spectrum {n + 1}" for n in range(count)]
    kind = "; ".join([scans.format, *scans.notes])
    return Spectra(scans.axis, scans.values, places, columns, scans.unit, scans.signal, formats=[kind])
