"""Finding a table's axis: along a header row, or down a column."""

from dataclasses import dataclass

import numpy as np

from milkwatch.io import headers
from milkwatch.io.decimals import is_number
from milkwatch.io.headers import is_evenly_spaced, is_in_range, is_numbering
from milkwatch.io.rows import Grid, NoTableError
from milkwatch.io.settings import Input
from milkwatch_edge.arrays import Floats
from milkwatch_edge.errors import InputError


@dataclass(frozen=True)
class AxisInRow:
    """The axis is in this row of the grid's head, and each spectrum is a row."""

    row: int
    positions: Floats


@dataclass(frozen=True)
class AxisInColumn:
    """The axis starts at this row and column, and each spectrum is a column."""

    row: int
    column: int
    positions: Floats
    labelled: bool  # a header calls it an axis


def find_axis(grid: Grid, settings: Input) -> AxisInRow | AxisInColumn:
    """Where the axis is. Raises InputError if a row and a column both fit, and the settings do not choose."""
    down = _find_in_column(grid)
    across = _find_in_row(grid, settings, down)
    if across and down:
        side = _likelier_direction(grid, across, down) or settings.spectra_in
        if side is None:
            raise InputError(
                f"{grid.place(grid.head[across.row])}: both this row and column {down.column + 1} could be the "
                "axis; say where the spectra are with --spectra-in rows or --spectra-in columns"
            )
        return across if side == "rows" else down
    if across:
        return across
    if down:
        headerless = down.row == 0 or len(grid.head[down.row - 1].filled) != grid.width
        if down.labelled or _is_spectral(down.positions) or settings.spectra_in == "columns":
            return down
        if headerless and not is_numbering(down.positions):
            return down
    raise NoTableError(
        f"{grid.place(grid.head[0])}: found no channels; head each with its position, such as 1650.5 or "
        "1650 nm, or give their headers' common start with --channels. For an axis down the first column, "
        "add --spectra-in columns"
    )


def _find_in_column(grid: Grid) -> AxisInColumn | None:
    """The first filled column, or a labelled one just after it, if its numbers step evenly."""
    middle = grid.head[-min(len(grid.head), 3)].filled
    first = next(column for column, cell in enumerate(middle) if cell)
    found = []
    for column in range(first, min(first + 2, grid.width - 1)):
        cells = [row.cell(column) for row in grid.head]
        numbers = [headers.position(cell) for cell in cells]
        start = next((row for row in range(len(cells) - 2) if all(numbers[row : row + 3])), None)
        if start is None:
            continue
        positions = headers.rough_numbers([cell for cell in numbers[start:] if cell])
        labelled = any(map(headers.is_axis_label, [cells[0], *cells[max(0, start - 2) : start + 1]]))
        if is_evenly_spaced(positions) and (labelled or column == first):
            found.append(AxisInColumn(start, column, positions, labelled))
    return max(found, key=lambda down: down.labelled, default=None)


def _find_in_row(grid: Grid, settings: Input, down: AxisInColumn | None) -> AxisInRow | None:
    """The first row about as wide as the data that names channels."""
    below_header = False
    for index, row in enumerate(grid.head[: down.row + 1] if down else grid.head):
        if 2 * len(row.filled) <= grid.width or (down and abs(len(row.filled) - grid.width) > 1):
            continue
        found = headers.channels(row.filled, settings.channels)
        positions = headers.rough_numbers([*found.values()])
        ordered = len(found) > 1 and abs(np.sign(np.diff(positions)).sum()) == len(found) - 1
        even = is_evenly_spaced(positions)
        if down and down.row == index and not even:
            return None
        if down and not ordered and not even:
            below_header = True
        elif len(found) > 1:
            # Under a full row of names, numbers are data unless they are plainly an axis.
            if not below_header or (ordered and positions.min() >= 100 and (len(found) < 3 or even)):
                return AxisInRow(index, positions)
            if len(found) > 8 or not down:
                return None
        elif sum(map(bool, row.filled)) >= grid.width - 1 and not any(map(is_number, row.filled)):
            below_header = True
    return None


def _likelier_direction(grid: Grid, across: AxisInRow, down: AxisInColumn) -> str | None:
    """Whether the spectra are in "rows" or in "columns", or None if both are plausible."""
    corner = grid.head[across.row].cell(down.column)
    if is_numbering(down.positions):
        return "rows"
    row_fits = _is_spectral(across.positions)
    column_fits = _is_spectral(down.positions)
    if down.labelled:
        names = is_numbering(across.positions) or not is_evenly_spaced(across.positions)
        return "columns" if names or (column_fits and not is_in_range(across.positions)) else None
    if column_fits:
        return "rows" if corner and row_fits and down.row == across.row + 1 else None
    if row_fits:
        return "rows"
    # The column counts up by one: serial numbers, or nanometres.
    if is_in_range(down.positions) and down.positions.size > 20:
        return "rows" if corner and is_in_range(across.positions) and across.positions.size > 50 else None
    return "rows" if corner else None


def _is_spectral(positions: Floats) -> bool:
    """Whether the positions look like wavelengths or wavenumbers, and not like serial numbers or times."""
    plausible = is_in_range(positions) and is_evenly_spaced(positions)
    return plausible and bool(np.median(np.abs(np.diff(positions))) != 1)
