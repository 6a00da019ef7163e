"""A table with its axis down a column: an x,y file, or one column per spectrum."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from milkwatch.columns import is_blank, key
from milkwatch.data.spectra import Location, Spectra
from milkwatch.io import headers
from milkwatch.io.decimals import Decimals, is_number
from milkwatch.io.fields import SUMMARY_LABELS, RawColumn, is_sample_header, with_columns
from milkwatch.io.orientation import AxisInColumn
from milkwatch.io.rows import Grid, Row
from milkwatch.io.settings import Input
from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import AxisUnit, Signal
from milkwatch_edge.errors import InputError

BLOCK_CELLS = 2000
_RAW_SIGNAL = re.compile(r"signal|intensity|counts|energy", re.IGNORECASE)
FEWEST_POINTS = 8
EVEN_STEPS = 0.01  # an axis's usual step varies by less than this share
_REMARKS = re.compile(r"remark|comment|note|flag|status|bemerk|kommentar", re.IGNORECASE)
_VALUES = re.compile(r"^y$|value|signal|intensity|counts", re.IGNORECASE)


def read_transposed(grid: Grid, start: AxisInColumn, settings: Input) -> Spectra:
    """Read the spectra in the columns to the right of the axis, which begins at `start`."""
    x = start.column
    rows = list(grid.rows(start.row))
    end = next(n for n in range(len(rows), 0, -1) if headers.position(rows[n - 1].cell(x)))
    footer = rows[end:]
    del rows[end:]
    width = max(grid.width, len(rows[0].filled))
    some_cells = [cell for row in rows[:: end // 50 + 1] for cell in row.filled[:20]]
    decimals = Decimals.of(some_cells, grid.separator, settings.decimal)
    pairs = _parse_pairs(grid, rows, decimals) if width == 2 else None
    axis, values = pairs or _parse_rows(grid, rows, decimals, x=x, width=width)
    for row in grid.head[: start.row][-1:] + footer[:1]:
        name = row.cell(x)
        # Without a position, whole numbers above the data may be the names of the spectra.
        holds_values = row in footer or not (row.cell(x + 1).isdigit() or rows[0].cell(x + 1).isdigit())
        mistyped = headers.is_mistyped_position(name, axis) if name else holds_values
        in_words = width == x + 2 and _is_point_in_words(" ".join(row.filled[x:-1]), row.filled[-1], values)
        if in_words or (mistyped and is_number(row.cell(x + 1))):
            raise InputError(f"{grid.place(row)}: {name[:40]!r} is not a position on the axis; correct it")

    labels = _header_rows(grid.head[: start.row], x, width)
    names = [labels[0].cell(column) if labels else "" for column in range(x + 1, width)]
    unused = (values == axis).all(axis=1) | (np.isnan(values).all(axis=1) & (np.array(names) == ""))
    used = np.flatnonzero(~unused).tolist()
    chosen = _choose_spectra(names, used, grid.place((labels or rows)[0]), settings)
    places = [Location(grid.source, rows[0].line, suffix=f" on, column {x + 2 + i}") for i in chosen]

    spectra = Spectra(axis, np.ascontiguousarray(values[chosen]), places)
    raw = _raw_columns(labels, footer, x, chosen) if labels else []
    spectra = with_columns(spectra, raw, header=grid.source, decimals=decimals, settings=settings)
    unit, signal = _unit_and_signal(grid, start, labels, chosen)
    return replace(spectra, unit=unit, signal=signal)


def _is_point_in_words(position: str, value: str, spectrum: Floats) -> bool:
    """Whether a row of an x,y file has a position such as `about 2.5`, and a value like those of the spectrum."""
    known = spectrum[np.isfinite(spectrum)]
    if not (known.size and is_number(value) and re.search(r"(?<![\w:.,])\d+[.,]\d", position)):
        return False
    return bool(np.abs(known - headers.rough_numbers([value])).min() <= np.ptp(known))


def _raw_columns(labels: list[Row], footer: list[Row], x: int, chosen: list[int]) -> list[RawColumn]:
    """The spectra's names and the other rows about them, as columns. A heading such as Absorbance is no name."""

    def cells(row: Row) -> list[str]:
        return [row.cell(x + 1 + index) for index in chosen]

    top = labels[0]
    names = cells(labels[0])
    if len(names) == 1 and not is_sample_header(top.cell(x)):
        return []
    if len(names) > 1 and len(set(names)) == 1 and headers.signals_in(names[0]):
        return []
    columns = [(top.line - 1, "sample", names)]
    for row in labels[1:] + footer:
        name = row.cell(x)
        skipped = key(name) in SUMMARY_LABELS or headers.is_axis_label(name) or is_blank(name)
        if len(row.filled) > x + 1 and not skipped:
            columns.append((row.line - 1, name, cells(row)))
    return columns


def _unit_and_signal(
    grid: Grid, start: AxisInColumn, labels: list[Row], chosen: list[int]
) -> tuple[AxisUnit | None, Signal | None]:
    """The unit and signal that the header rows name, or without any, the line above the data."""
    x = start.column
    above = labels or grid.head[: start.row][-1:]
    texts = [row.cell(x) if labels else " ".join(row.filled) for row in above]
    about_x = " ".join([*texts, grid.head[start.row].cell(x)])
    about_y = [row.cell(x + 1 + index) for row in labels for index in chosen]
    signals = headers.signals_in(" ".join([about_x, *about_y]))
    if len(signals) > 1 and len(chosen) > 1:
        raise InputError(
            f"{grid.place(above[0])}: the columns mix {' and '.join(signals)}; "
            "choose one kind by the start of its headers, with --channels"
        )
    return headers.unit_in(about_x, grid.source), signals[0] if len(signals) == 1 else None


def _parse_pairs(grid: Grid, rows: Sequence[Row], decimals: Decimals) -> tuple[Floats, Floats] | None:
    """A faster `_parse_rows` for an ordinary x,y file, since a folder may hold thousands. None for any other."""
    separator = rows[0].separator
    lines = [row.rest for row in rows if row.rest and not row.first and row.rest.count(separator) == 1]
    found = decimals.parse_fast(separator.join(lines), separator, 2 * len(rows))
    if found is None or not (found[::2] > 0).all():
        return None
    headers.check_order(found[::2], lambda n: grid.place(rows[n]))
    return found[::2].copy(), found[None, 1::2]


def _parse_rows(
    grid: Grid, rows: Sequence[Row], decimals: Decimals, *, x: int, width: int
) -> tuple[Floats, Floats]:
    """The axis in column `x`, and the [spectra, channels] to its right."""
    positions = []
    texts = []
    count = width - x - 1
    for row in rows:
        cells = row.cells
        fits = len(cells) == width or (len(cells) > width >= len(row.filled))
        if not (position := fits and headers.position(cells[x].strip())):
            raise InputError(
                f"{grid.place(row)}: the row is not a position and {count} value(s) like the others; "
                "correct or remove it"
            )
        positions.append(position)
        texts.append("\t".join(cells[x + 1 : width]))
    axis = headers.parse_axis(positions, decimals, lambda n: grid.place(rows[n]))
    # Many rows at once where they are short. One odd cell then slows only its own block.
    values = np.empty((len(rows), count))
    step = BLOCK_CELLS // count + 1
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        block = values[part]
        quick = decimals.parse_fast("\t".join(texts[part]), "\t", block.size)
        if quick is None:
            quick = np.array(
                [decimals.values(row.cells[x + 1 : width], grid.place(row)) for row in rows[part]]
            )
        block[:] = quick.reshape(block.shape)
    return axis, values.T


def _header_rows(above: Sequence[Row], x: int, width: int) -> list[Row]:
    """The row that names the spectra, and the rows between it and the data."""
    for index, row in enumerate(above):
        if is_sample_header(row.cell(x)) and len(row.filled) == width:
            return list(above[index:])
    full = [index for index, row in enumerate(above) if len(row.filled) == width]
    if not full or (width == x + 2 and full[-1] != len(above) - 1):
        return []
    labelled = [index for index in full if headers.is_axis_label(above[index].cell(x))]
    start = max((i for i in full if i in labelled or not above[i].cell(x)), default=full[-1])
    if start - 1 in labelled:  # a row of units follows the names
        start -= 1
    return list(above[start if width > x + 2 else -1 :])


def _choose_spectra(names: Sequence[str], columns: list[int], place: str, settings: Input) -> list[int]:
    """Which of the columns are spectra, rather than the detector's raw signals."""
    prefix = settings.channels
    if prefix and (given := [i for i in columns if key(names[i]).startswith(key(prefix))]):
        return given
    if not columns or (len(columns) > 1 and any(re.match("wave|x$", names[i], re.I) for i in columns)):
        raise InputError(f"{place}: the spectra here do not share one axis; save each in a file of its own")
    processed = [index for index in columns if not _RAW_SIGNAL.search(names[index])]
    all_named = all(headers.signals_in(names[index]) for index in processed)
    return processed if processed and all_named else columns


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
    if ordered and headers.is_in_range(first) and not headers.is_in_range(second):
        return False
    if named or (headers.is_in_range(second) and not (ordered and np.abs(first).max() >= 1)):
        return True
    raise InputError(
        f"{grid.place(rows[0])}: column 2 steps more like an axis than column 1, so the order may be y,x; "
        "say which it is with a header row, y,x or x,y"
    )


def _is_pair(row: Row) -> bool:
    return bool(headers.position(row.cell(1))) and (is_number(row.cell(0)) or is_blank(row.cell(0)))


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
        if row.length > end and len(row.filled) > end and headers.position(row.cell(down.column))
    ]
    # Between spaces, only a remark's first cell must be a word.
    stop = end + 1 if grid.separator == " " else None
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
