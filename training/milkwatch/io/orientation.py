"""Where a table keeps its axis: along a header row, or down a column."""

from dataclasses import dataclass

import numpy as np

from milkwatch.io.decimals import is_number
from milkwatch.io.headers import (
    channels,
    is_even,
    is_in_range,
    is_numbering,
    names_axis,
    position,
    roughly,
)
from milkwatch.io.rows import Grid, NoTableError
from milkwatch.io.settings import Input
from milkwatch_edge.arrays import Floats
from milkwatch_edge.errors import InputError


@dataclass(frozen=True)
class Across:
    """The axis is in this row of the grid's head, and each spectrum is a row."""

    row: int
    positions: Floats


@dataclass(frozen=True)
class Down:
    """The axis starts at this row and column, and each spectrum is a column."""

    row: int
    column: int
    positions: Floats
    labelled: bool  # a header calls it an axis


def find_axis(grid: Grid, settings: Input) -> Across | Down:
    down = _down(grid)
    across = _across(grid, settings, down)
    if across and down:
        side = _likelier(grid, across, down) or settings.spectra_in
        if side is None:
            raise InputError(
                f"{grid.place(grid.head[across.row])}: both this row and column {down.column + 1} could be the "
                "axis; say where the spectra are with --spectra-in rows or --spectra-in columns"
            )
        return across if side == "rows" else down
    if across:
        return across
    if down:
        bare = down.row == 0 or len(grid.head[down.row - 1].filled) != grid.width
        if down.labelled or _is_spectral(down.positions) or settings.spectra_in == "columns":
            return down
        if bare and not is_numbering(down.positions):
            return down
    raise NoTableError(
        f"{grid.place(grid.head[0])}: found no channels; head each with its position, such as 1650.5 or "
        "1650 nm, or give their headers' common start with --channels. For an axis down the first column, "
        "add --spectra-in columns"
    )


def _down(grid: Grid) -> Down | None:
    """The first filled column, or a labelled one just after it, if its numbers step evenly."""
    middle = grid.head[-min(len(grid.head), 3)].filled
    first = next(column for column, cell in enumerate(middle) if cell)
    found = []
    for column in range(first, min(first + 2, grid.width - 1)):
        cells = [row.cell(column) for row in grid.head]
        numbers = [position(cell) for cell in cells]
        start = next((row for row in range(len(cells) - 2) if all(numbers[row : row + 3])), None)
        if start is None:
            continue
        positions = roughly([cell for cell in numbers[start:] if cell])
        labelled = any(map(names_axis, cells[max(0, start - 2) : start + 1])) or names_axis(cells[0])
        if is_even(positions) and (labelled or column == first):
            found.append(Down(start, column, positions, labelled))
    return max(found, key=lambda down: down.labelled, default=None)


def _across(grid: Grid, settings: Input, down: Down | None) -> Across | None:
    """The first row about as wide as the data that names channels."""
    below_header = False
    for index, row in enumerate(grid.head[: down.row + 1] if down else grid.head):
        if 2 * len(row.filled) <= grid.width or (down and abs(len(row.filled) - grid.width) > 1):
            continue
        found = channels(row.filled, settings.channels)
        positions = roughly([*found.values()])
        ordered = len(found) > 1 and abs(np.sign(np.diff(positions)).sum()) == len(found) - 1
        if down and down.row == index and not (len(found) > 2 and is_even(positions)):
            return None
        if down and not ordered and not is_even(positions):
            below_header = True
        elif len(found) > 1:
            # Under a full row of names, numbers are data unless they are plainly an axis.
            if not below_header or (
                ordered and positions.min() >= 100 and (len(found) < 3 or is_even(positions))
            ):
                return Across(index, positions)
            if len(found) > 8 or not down:
                return None
        else:
            below_header |= sum(map(bool, row.filled)) >= grid.width - 1 and not any(
                map(is_number, row.filled)
            )
    return None


def _likelier(grid: Grid, across: Across, down: Down) -> str | None:
    corner = grid.head[across.row].cell(down.column)
    if is_numbering(down.positions):
        return "rows"
    row_fits, column_fits = _is_spectral(across.positions), _is_spectral(down.positions)
    if down.labelled:
        names = is_numbering(across.positions) or not is_even(across.positions)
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
    """Like wavelengths or wavenumbers, and unlike serial numbers or times."""
    return is_in_range(positions) and is_even(positions) and bool(np.median(np.abs(np.diff(positions))) != 1)
