"""A table with its axis down a column: an x,y file, or one column per spectrum."""

import re
from collections.abc import Sequence

import numpy as np

from milkwatch.columns import is_blank, key
from milkwatch.reading import headers
from milkwatch.reading.decimals import Decimals, is_number, marks_shown
from milkwatch.reading.fields import ALIASES, SUMMARY_LABELS, fields
from milkwatch.reading.orientation import Down
from milkwatch.reading.rows import Grid, Row
from milkwatch.reading.settings import Input
from milkwatch.spectra import Spectra
from milkwatch_edge.axis import Floats
from milkwatch_edge.errors import InputError

_RAW_SIGNAL = re.compile(r"signal|intensity|counts|energy", re.IGNORECASE)


def read_transposed(grid: Grid, down: Down, settings: Input) -> Spectra:
    x, rows = down.column, list(grid.rows(down.row))
    positions = [headers.position(row.cell(x)) for row in rows]
    end = max(index for index, position in enumerate(positions) if position) + 1
    rows, footer = rows[:end], rows[end:]
    width = max(grid.width, len(rows[0].filled))
    for row, position in zip(rows, positions, strict=False):
        if not position or len(row.cells) < width or (len(row.cells) > width and len(row.filled) > width):
            raise InputError(
                f"{grid.place(row)}: the row is not a position and {width - x - 1} value(s) like the others; "
                "correct or remove it"
            )
    decimals = Decimals.of(
        [c for row in rows[:: end // 50 + 1] for c in row.filled[:20]], grid.separator, settings.decimal
    )
    texts = [position or "" for position in positions[:end]]
    marks = marks_shown(texts[:200])
    axis = (Decimals(marks.most_common(1)[0][0], told=True) if marks else decimals).values(
        texts, grid.place(rows[0])
    )
    for index in np.flatnonzero(np.isnan(axis))[:1]:
        raise InputError(f"{grid.place(rows[index])}: the axis mixes decimal points and commas; correct it")
    headers.check_order(axis, [grid.place(row) for row in rows])
    for row in grid.head[: down.row][-1:] + footer[:1]:
        name = row.cell(x)
        if is_number(row.cell(x + 1)) and (
            headers.is_damaged(name, axis) or (not name and _continues(row, x, rows[0], row in footer))
        ):
            raise InputError(f"{grid.place(row)}: {name[:40]!r} is not a position on the axis; correct it")

    values = _values(grid, rows, slice(x + 1, width), decimals)
    labels = _labels(grid.head[: down.row], x, width)
    names = [labels[0].cell(column) if labels else "" for column in range(x + 1, width)]
    repeats = [index for index, spectrum in enumerate(values) if np.array_equal(spectrum, axis)]
    repeats += [
        index for index, spectrum in enumerate(values) if np.isnan(spectrum).all() and not names[index]
    ]
    chosen = _spectra(names, repeats, grid.place((labels or rows)[0]), settings)
    places = [f"{grid.source}, line {rows[0].line} on, column {x + 2 + index}" for index in chosen]

    named = bool(labels) and (len(chosen) > 1 or _is_sample(labels[0].cell(x)))
    named &= (
        len(chosen) == 1
        or len({names[index] for index in chosen}) > 1
        or not headers.signals_in(names[chosen[0]])
    )
    facts = [
        row
        for row in labels[1:] + footer
        if len(row.filled) > x + 1 and key(row.cell(x)) not in SUMMARY_LABELS
    ]
    raw = [
        (
            row.line - 1,
            "sample" if row is labels[0] else row.cell(x),
            [row.cell(x + 1 + index) for index in chosen],
        )
        for row in (labels[:1] + facts if named else [])
        if row is labels[0] or not (headers.names_axis(row.cell(x)) or is_blank(row.cell(x)))
    ]
    read = fields(raw, grid.source, places, decimals, settings)
    # Without a header, the line above the data may still say what they are.
    above = labels or grid.head[: down.row][-1:]
    about_x = " ".join([*(row.cell(x) if labels else " ".join(row.filled) for row in above), rows[0].cell(x)])
    signals = headers.signals_in(
        " ".join([about_x, *(row.cell(x + 1 + i) for row in labels for i in chosen)])
    )
    if len(signals) > 1 and len(chosen) > 1:
        raise InputError(
            f"{grid.place(above[0])}: the columns mix {' and '.join(signals)}; "
            "choose one kind by the start of its headers, with --channels"
        )
    return Spectra(
        axis,
        np.ascontiguousarray(values[chosen]),
        places,
        read.columns,
        headers.unit_in(about_x, grid.source),
        signals[0] if len(signals) == 1 else None,
        doubts=read.doubts,
    )


def _values(grid: Grid, rows: Sequence[Row], columns: slice, decimals: Decimals) -> Floats:
    """[spectra, channels]."""
    cells = [cell for row in rows for cell in row.cells[columns]]
    values = decimals.quickly("\t".join(cells), "\t", len(cells))
    if values is None:
        values = np.array([decimals.values(row.cells[columns], grid.place(row)) for row in rows])
    return values.reshape(len(rows), -1).T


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


def _spectra(names: Sequence[str], repeats: Sequence[int], place: str, settings: Input) -> list[int]:
    """Which columns are spectra, rather than the axis again or the detector's raw signals."""
    columns = [index for index in range(len(names)) if index not in repeats]
    if settings.channels and (
        given := [i for i in columns if key(names[i]).startswith(key(settings.channels))]
    ):
        return given
    if not columns or (len(columns) > 1 and any(re.match("wave|x$", names[i], re.I) for i in columns)):
        raise InputError(f"{place}: the spectra here do not share one axis; save each in a file of its own")
    finished = [index for index in columns if not _RAW_SIGNAL.search(names[index])]
    return finished if finished and all(headers.signals_in(names[index]) for index in finished) else columns
