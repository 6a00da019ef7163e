"""A table of lab results."""

from pathlib import Path

import numpy as np

from milkwatch.columns import key
from milkwatch.data.spectra import Spectra
from milkwatch.io.content import unpacked
from milkwatch.io.decimals import Decimals, is_number
from milkwatch.io.fields import ALIASES, fields
from milkwatch.io.files import grids, only_one
from milkwatch.io.headers import channels
from milkwatch.io.rows import Grid, NoTableError, Row
from milkwatch.io.settings import Input
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.cells import unguarded

MAX_NUMBERED = 8  # a header with more positions than this is one of spectra


def read_results(path: Path, settings: Input) -> Spectra:
    """Its rows, as spectra without channels."""
    tables = grids(unpacked(path), path, settings.encoding, settings.reference_sheet)
    return only_one(tables, lambda grid: _results(grid, settings), path, "--reference-sheet")


def _results(grid: Grid, settings: Input) -> Spectra:
    start = _header(grid, settings)
    header = grid.head[start]
    names = [unguarded(name) for name in header.filled]
    rows = [row for row in grid.rows(start + 1) if row.filled != header.filled]
    if not rows or len(channels(names)) > MAX_NUMBERED:
        raise NoTableError(f"{grid.place(header)}: found no lab results under this header")
    for row in rows:
        # Between spaces, a missing cell could be any of them.
        short = grid.separator == " " and len(row.filled) < len(names)
        if short or len(row.filled) > len(names):
            raise InputError(
                f"{grid.place(row)}: the row has {len(row.filled)} cells under {len(names)} headers; "
                "correct it, and put quotes round any cell that holds the separator"
            )
    places = [grid.place(row) for row in rows]
    decimals = Decimals.of(
        [cell for row in rows[:2000] for cell in row.filled[1:]], grid.separator, settings.decimal
    )
    raw = [(column, name, [row.cell(column) for row in rows]) for column, name in enumerate(names)]
    read = fields(raw, grid.place(header), places, decimals, settings)
    return Spectra(np.empty(0), np.empty((len(rows), 0)), places, read.columns, doubts=read.doubts)


def _header(grid: Grid, settings: Input) -> int:
    """The first row of names as wide as the data; sooner one that names the sample or the time."""
    ours = {*ALIASES, *map(key, settings.columns.values())}

    def names_a_key(row: Row) -> bool:
        return any(
            key(c) in ours or any(form.fullmatch(key(c)) for form in ALIASES.values()) for c in row.filled
        )

    wide = [
        index
        for index, row in enumerate(grid.head)
        if len(row.filled) >= max(2, grid.width - 1) and not any(map(is_number, row.filled[:3]))
    ]
    for index in (index for index in wide if names_a_key(grid.head[index])):
        return index
    for index in wide:
        if sum(map(bool, grid.head[index].filled)) > grid.width / 2 and not grid.head[index].filled[
            0
        ].endswith(":"):
            return index
    raise NoTableError(
        f"{grid.place(grid.head[0])}: found no header; start with a row such as sample,fat,protein"
    )
