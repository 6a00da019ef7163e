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
        if mistyped and is_number(row.cell(x + 1)):
            raise InputError(f"{grid.place(row)}: {name[:40]!r} is not a position on the axis; correct it")

    labels = _header_rows(grid.head[: start.row], x, width)
    names = [labels[0].cell(column) if labels else "" for column in range(x + 1, width)]
    unused = (values == axis).all(axis=1) | (np.isnan(values).all(axis=1) & (np.array(names) == ""))
    chosen = _choose_spectra(
        names, np.flatnonzero(~unused).tolist(), grid.place((labels or rows)[0]), settings
    )
    places = [Location(grid.source, rows[0].line, suffix=f" on, column {x + 2 + i}") for i in chosen]

    spectra = Spectra(axis, np.ascontiguousarray(values[chosen]), places)
    raw = _raw_columns(labels, footer, x, chosen) if labels else []
    spectra = with_columns(spectra, raw, header=grid.source, decimals=decimals, settings=settings)
    unit, signal = _unit_and_signal(grid, start, labels, chosen)
    return replace(spectra, unit=unit, signal=signal)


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
        block = values[start : start + step]
        block_rows = rows[start : start + step]
        quick = decimals.parse_fast("\t".join(texts[start : start + step]), "\t", block.size)
        if quick is None:
            quick = np.array(
                [decimals.values(row.cells[x + 1 : width], grid.place(row)) for row in block_rows]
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
    return (
        processed if processed and all(headers.signals_in(names[index]) for index in processed) else columns
    )
