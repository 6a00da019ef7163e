"""A table with its axis down a column: an x,y file, or one column per spectrum."""

import re
from collections.abc import Sequence

import numpy as np

from milkwatch.columns import is_blank, key
from milkwatch.data.spectra import Location, Spectra
from milkwatch.io import headers
from milkwatch.io.decimals import Decimals, is_number
from milkwatch.io.fields import ALIASES, SUMMARY_LABELS, fields
from milkwatch.io.orientation import Down
from milkwatch.io.rows import Grid, Row
from milkwatch.io.settings import Input
from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import AxisUnit, Signal
from milkwatch_edge.errors import InputError

BLOCK_CELLS = 2000
_RAW_SIGNAL = re.compile(r"signal|intensity|counts|energy", re.IGNORECASE)


def read_transposed(grid: Grid, down: Down, settings: Input) -> Spectra:
    x, rows = down.column, list(grid.rows(down.row))
    end = next(n for n in range(len(rows), 0, -1) if headers.position(rows[n - 1].cell(x)))
    rows, footer = rows[:end], rows[end:]
    width = max(grid.width, len(rows[0].filled))
    decimals = Decimals.of(
        [c for row in rows[:: end // 50 + 1] for c in row.filled[:20]], grid.separator, settings.decimal
    )
    axis, values = _pairs(grid, rows, width, decimals) or _numbers(grid, rows, x, width, decimals)
    for row in grid.head[: down.row][-1:] + footer[:1]:
        name = row.cell(x)
        if is_number(row.cell(x + 1)) and (
            headers.is_damaged(name, axis) or (not name and _continues(row, x, rows[0], row in footer))
        ):
            raise InputError(f"{grid.place(row)}: {name[:40]!r} is not a position on the axis; correct it")

    labels = _labels(grid.head[: down.row], x, width)
    names = [labels[0].cell(column) if labels else "" for column in range(x + 1, width)]
    unused = (values == axis).all(axis=1) | (np.isnan(values).all(axis=1) & (np.array(names) == ""))
    chosen = _spectra(names, np.flatnonzero(~unused).tolist(), grid.place((labels or rows)[0]), settings)
    places = [Location(grid.source, rows[0].line, suffix=f" on, column {x + 2 + index}") for index in chosen]

    read = fields(_facts(labels, footer, x, chosen), grid.source, places, decimals, settings)
    unit, signal = _kind(grid, down, labels, chosen)
    return Spectra(
        axis, np.ascontiguousarray(values[chosen]), places, read.columns, unit, signal, doubts=read.doubts
    )


def _facts(
    labels: list[Row], footer: list[Row], x: int, chosen: list[int]
) -> list[tuple[int, str, list[str]]]:
    """The spectra's names and the other rows about them, as `fields` takes columns. A heading is no name."""
    if not labels:
        return []

    def cells(row: Row) -> list[str]:
        return [row.cell(x + 1 + index) for index in chosen]

    top, names = labels[0], cells(labels[0])
    if len(names) == 1 and not _is_sample(top.cell(x)):
        return []
    if len(names) > 1 and len(set(names)) == 1 and headers.signals_in(names[0]):
        return []
    facts = [(top.line - 1, "sample", names)]
    for row in labels[1:] + footer:
        name = row.cell(x)
        if len(row.filled) > x + 1 and not (
            key(name) in SUMMARY_LABELS or headers.names_axis(name) or is_blank(name)
        ):
            facts.append((row.line - 1, name, cells(row)))
    return facts


def _kind(
    grid: Grid, down: Down, labels: list[Row], chosen: list[int]
) -> tuple[AxisUnit | None, Signal | None]:
    """What the headers say. Without any, the line above the data may still do so."""
    x, above = down.column, labels or grid.head[: down.row][-1:]
    said = [row.cell(x) if labels else " ".join(row.filled) for row in above]
    about_x = " ".join([*said, grid.head[down.row].cell(x)])
    signals = headers.signals_in(
        " ".join([about_x, *(row.cell(x + 1 + i) for row in labels for i in chosen)])
    )
    if len(signals) > 1 and len(chosen) > 1:
        raise InputError(
            f"{grid.place(above[0])}: the columns mix {' and '.join(signals)}; "
            "choose one kind by the start of its headers, with --channels"
        )
    return headers.unit_in(about_x, grid.source), signals[0] if len(signals) == 1 else None


def _pairs(grid: Grid, rows: Sequence[Row], width: int, decimals: Decimals) -> tuple[Floats, Floats] | None:
    """What `_numbers` gives for an ordinary x,y file, in one go: a folder may hold thousands."""
    separator = rows[0].separator
    lines = [row.rest for row in rows if row.rest and not row.first and row.rest.count(separator) == 1]
    found = decimals.quickly(separator.join(lines), separator, 2 * len(rows)) if width == 2 else None
    if found is None or not (found[::2] > 0).all():
        return None
    headers.check_order(found[::2], lambda n: grid.place(rows[n]))
    return found[::2].copy(), found[None, 1::2]


def _numbers(
    grid: Grid, rows: Sequence[Row], x: int, width: int, decimals: Decimals
) -> tuple[Floats, Floats]:
    """The axis in column `x`, and the [spectra, channels] to its right."""
    positions, texts, count = [], [], width - x - 1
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
    axis = headers.axis_of(positions, decimals, lambda n: grid.place(rows[n]))
    # Many rows at once where they are short. One odd cell then slows only its own block.
    values, step = np.empty((len(rows), count)), BLOCK_CELLS // count + 1
    for start in range(0, len(rows), step):
        block, these = values[start : start + step], rows[start : start + step]
        quick = decimals.quickly("\t".join(texts[start : start + step]), "\t", block.size)
        if quick is None:
            quick = np.array([decimals.values(row.cells[x + 1 : width], grid.place(row)) for row in these])
        block[:] = quick.reshape(block.shape)
    return axis, values.T


def _continues(row: Row, x: int, first: Row, below: bool) -> bool:
    """Whether a row without a position holds values, and not the names of the spectra."""
    return below or (not row.cell(x + 1).isdigit() and not first.cell(x + 1).isdigit())


def _is_sample(name: str) -> bool:
    return key(name) == "sample" or bool(ALIASES["sample"].fullmatch(key(name)))


def _labels(above: Sequence[Row], x: int, width: int) -> list[Row]:
    """The row that names the spectra, and the rows between it and the data."""
    for index, row in enumerate(above):
        if _is_sample(row.cell(x)) and len(row.filled) == width:
            return list(above[index:])
    full = [index for index, row in enumerate(above) if len(row.filled) == width]
    if not full or (width == x + 2 and full[-1] != len(above) - 1):
        return []
    start = max(
        (i for i in full if headers.names_axis(above[i].cell(x)) or not above[i].cell(x)), default=full[-1]
    )
    if (
        start - 1 in full and headers.names_axis(above[start - 1].cell(x)) and width > x + 2
    ):  # units come second
        start -= 1
    return list(above[start if width > x + 2 else -1 :])


def _spectra(names: Sequence[str], columns: list[int], place: str, settings: Input) -> list[int]:
    """Which of the columns are spectra, rather than the detector's raw signals."""
    if settings.channels and (
        given := [i for i in columns if key(names[i]).startswith(key(settings.channels))]
    ):
        return given
    if not columns or (len(columns) > 1 and any(re.match("wave|x$", names[i], re.I) for i in columns)):
        raise InputError(f"{place}: the spectra here do not share one axis; save each in a file of its own")
    finished = [index for index in columns if not _RAW_SIGNAL.search(names[index])]
    return finished if finished and all(headers.signals_in(names[index]) for index in finished) else columns
