"""Putting a file of one spectrum in plain x,y form: its axis first, and no remarks after its values."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from milkwatch.columns import is_blank
from milkwatch.io import headers
from milkwatch.io.decimals import is_number
from milkwatch.io.headers import is_in_range, position
from milkwatch.io.orientation import AxisInColumn
from milkwatch.io.rows import Grid, Row
from milkwatch_edge.arrays import Floats
from milkwatch_edge.errors import InputError

FEWEST_POINTS = 8
EVEN_STEPS = 0.01  # an axis's usual step varies by less than this share
_REMARKS = re.compile(r"remark|comment|note|flag|status|bemerk|kommentar", re.IGNORECASE)
_VALUES = re.compile(r"^y$|value|signal|intensity|counts", re.IGNORECASE)


def with_axis_first(grid: Grid) -> Grid:
    """A y,x file with its two columns swapped, and any other grid as it is."""
    if len(grid.head) < FEWEST_POINTS or sum(map(is_number, grid.head[-3].filled[:8])) > 3:
        return grid
    start = next((n for n, row in enumerate(grid.head) if _is_pair(row)), len(grid.head))
    header = [row for row in grid.head[:start][-1:] if len(row.filled) > 1 and row.cell(0)[-1:] != ":"]
    named = [any(headers.is_axis_label(row.cell(column)) for row in header) for column in (0, 1)]
    if named[0] or not _is_y_x(grid, grid.head[start:], named[1]):
        return grid
    start -= len(header)
    head = grid.head[:start] + [_swapped(row) for row in grid.head[start:]]
    return replace(grid, head=head, tail=map(_swapped, grid.tail))


def _is_y_x(grid: Grid, rows: Sequence[Row], named: bool) -> bool:
    """Whether the second column is the axis. `named` is not enough: the row above may be `XUnits,nm`."""
    if _step_variation(_column(rows[:: len(rows) // (2 * FEWEST_POINTS) + 1], 0)) <= EVEN_STEPS:
        return False  # a quick test that most files pass
    first = _column(rows, 0)
    second = _column(rows, 1)
    if len(second) < max(FEWEST_POINTS, len(rows) / 2) or any(is_number(row.cell(2)) for row in rows):
        return False
    more_even = headers.is_evenly_spaced(second) and 4 * _step_variation(second) < _step_variation(first)
    if _reversals(second) or not more_even:
        return False
    ordered = _reversals(first) <= 0.1
    if ordered and is_in_range(first) and not is_in_range(second):
        return False
    if named or (is_in_range(second) and not (ordered and np.abs(first).max() >= 1)):
        return True
    raise InputError(
        f"{grid.place(rows[0])}: column 2 steps more like an axis than column 1, so the order may be y,x; "
        "say which it is with a header row, y,x or x,y"
    )


def _is_pair(row: Row) -> bool:
    return bool(position(row.cell(1))) and (is_number(row.cell(0)) or is_blank(row.cell(0)))


def _column(rows: Sequence[Row], column: int) -> Floats:
    return headers.rough_numbers([cell for row in rows if is_number(cell := row.cell(column))])


def _step_variation(values: Floats) -> float:
    """How much the steps usually differ from their median, as a share of it. A few gaps make no difference."""
    if len(values) < FEWEST_POINTS:
        return 0
    with np.errstate(all="ignore"):
        steps = np.diff(values)
        usual = np.median(steps)
        return float(np.median(np.abs(steps / usual - 1))) if usual else np.inf


def _reversals(values: Floats) -> float:
    """The share of steps that do not go the usual way."""
    return float(1 - max(np.mean(values[1:] > values[:-1]), np.mean(values[1:] < values[:-1])))


def _swapped(row: Row) -> Row:
    cells = row.cells
    return Row(row.line, [cells[1], cells[0], *cells[2:]]) if len(row.filled) > 1 else row


def without_remarks(grid: Grid, down: AxisInColumn) -> Grid:
    """An x,y file without the words after its values, and any other grid as it is.

    A number there may be a misplaced value. A full column under a sample's name is a spectrum that failed.
    """
    end = down.column + 2
    if any(is_number(row.cell(end)) for row in grid.head[down.row :: 20]):
        return grid
    rows = [*grid.rows(0)]
    grid = replace(grid, tail=iter(rows[len(grid.head) :]))
    longer = [
        row
        for row in rows[down.row :]
        if row.length > end and len(row.filled) > end and position(row.cell(down.column))
    ]
    stop = (
        end + 1 if grid.separator == " " else None
    )  # between spaces, only a remark's first cell must be a word
    with_number = [row for row in longer if any(map(is_number, row.filled[end:stop]))]
    if len(with_number) == len(longer):
        return grid
    if down.row and 2 * len(longer) > len(rows) - down.row and _names_samples(rows[down.row - 1], end):
        return grid
    if with_number:
        raise InputError(
            f"{grid.place(with_number[0])}: a number follows the value, where other rows have a remark; "
            "remove it, or write it in words"
        )
    start = max(0, down.row - 1)
    rows[start:] = [Row(row.line, row.filled[:end]) if any(row.filled[:end]) else row for row in rows[start:]]
    return replace(grid, head=rows[: len(grid.head)], tail=iter(rows[len(grid.head) :]))


def _names_samples(header: Row, end: int) -> bool:
    """Whether the header of column `end` names a second spectrum, and not the remarks on the first."""
    name = header.cell(end)
    if not name or _REMARKS.search(name):
        return False
    return _is_quantity(name) or not _is_quantity(header.cell(end - 1))


def _is_quantity(name: str) -> bool:
    return bool(headers.signals_in(name) or _VALUES.search(name))
