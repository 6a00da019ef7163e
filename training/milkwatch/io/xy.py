"""A file of one spectrum, put in plain x,y form: its axis first, and no remarks after its values."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from milkwatch.columns import is_blank
from milkwatch.io.decimals import is_number
from milkwatch.io.headers import is_even, is_in_range, names_axis, position, roughly, signals_in
from milkwatch.io.orientation import Down
from milkwatch.io.rows import Grid, Row
from milkwatch_edge.arrays import Floats
from milkwatch_edge.errors import InputError

FEWEST_POINTS = 8
STEADY = 0.01  # an axis's usual step varies by less than this share
_REMARKS = re.compile(r"remark|comment|note|flag|status|bemerk|kommentar", re.IGNORECASE)
_VALUES = re.compile(r"^y$|value|signal|intensity|counts", re.IGNORECASE)


def axis_first(grid: Grid) -> Grid:
    """A y,x file with its two columns changed round, and any other grid as it is."""
    if len(grid.head) < FEWEST_POINTS or sum(map(is_number, grid.head[-3].filled[:8])) > 3:
        return grid
    start = next((n for n, row in enumerate(grid.head) if _is_pair(row)), len(grid.head))
    header = [row for row in grid.head[:start][-1:] if len(row.filled) > 1 and row.cell(0)[-1:] != ":"]
    named = [any(names_axis(row.cell(column)) for row in header) for column in (0, 1)]
    if named[0] or not _is_y_x(grid, grid.head[start:], named[1]):
        return grid
    start -= len(header)
    head = grid.head[:start] + [_turned(row) for row in grid.head[start:]]
    return replace(grid, head=head, tail=map(_turned, grid.tail))


def _is_y_x(grid: Grid, rows: Sequence[Row], named: bool) -> bool:
    """Whether the second column is the axis. `named` is not enough: the row above may be `XUnits,nm`."""
    if _wobble(_column(rows[:: len(rows) // (2 * FEWEST_POINTS) + 1], 0)) <= STEADY:
        return False  # most files, and cheaply
    first, second = _column(rows, 0), _column(rows, 1)
    if len(second) < max(FEWEST_POINTS, len(rows) / 2) or _reversals(second) or not is_even(second):
        return False
    if 4 * _wobble(second) >= _wobble(first) or any(is_number(row.cell(2)) for row in rows):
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
    return roughly([cell for row in rows if is_number(cell := row.cell(column))])


def _wobble(values: Floats) -> float:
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


def _turned(row: Row) -> Row:
    cells = row.cells
    return Row(row.line, [cells[1], cells[0], *cells[2:]]) if len(row.filled) > 1 else row


def without_remarks(grid: Grid, down: Down) -> Grid:
    """An x,y file without the words after its values, and any other grid as it is.

    A number there may be a slipped cell. A full column under a sample's name is a spectrum that failed.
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
    slipped = [row for row in longer if _holds_value(row.filled[end:], grid.separator)]
    if len(slipped) == len(longer):
        return grid
    if down.row and 2 * len(longer) > len(rows) - down.row and _names_samples(rows[down.row - 1], end):
        return grid
    if slipped:
        raise InputError(
            f"{grid.place(slipped[0])}: a number follows the value, where other rows have a remark; "
            "remove it, or write it in words"
        )
    start = max(0, down.row - 1)
    rows[start:] = [Row(row.line, row.filled[:end]) if any(row.filled[:end]) else row for row in rows[start:]]
    return replace(grid, head=rows[: len(grid.head)], tail=iter(rows[len(grid.head) :]))


def _holds_value(cells: Sequence[str], separator: str | None) -> bool:
    """Between spaces a remark is several cells, of which only the first must be a word."""
    return any(map(is_number, cells[:1] if separator == " " else cells))


def _names_samples(header: Row, end: int) -> bool:
    first, further = header.cell(end - 1), header.cell(end)
    return (
        bool(further) and not _REMARKS.search(further) and (_is_quantity(further) or not _is_quantity(first))
    )


def _is_quantity(name: str) -> bool:
    return bool(signals_in(name) or _VALUES.search(name))
