"""The plain table: one row per spectrum, and a channel in each column whose header is a number."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter

import numpy as np
import orjson

from milkwatch.columns import key, number
from milkwatch.reading.rows import Row
from milkwatch.spectra import Spectra
from milkwatch.writing import unguarded
from milkwatch_edge.axis import Floats
from milkwatch_edge.errors import InputError

MAX_VALUES = 500_000_000
SUMMARY_LABELS = ("total", "sum", "mean", "average")
_DECIMAL_COMMA = re.compile(r"\s*[+-]?\d+,\d")
_NUMERALS = b"0123456789+-.eE, "


@dataclass(frozen=True)
class Layout:
    """Where a table keeps its channels, and its other columns by name."""

    axis: Floats
    channels: list[int]
    others: dict[str, int]
    width: int


def read_table(source: str, rows: Iterator[Row]) -> Spectra:
    line, header = next(rows, (0, []))
    if not header:
        raise InputError(f"{source}: the file is empty; it needs a header row and one row per spectrum")
    layout = _layout(header, f"{source}, line {line}")
    channel_cells = itemgetter(*layout.channels)
    columns: dict[str, list[str]] = {name: [] for name in layout.others}
    places = []
    values = bytearray()  # grows in place, so the numbers are never held twice
    for line, cells in rows:
        if cells == header:  # tables pasted one below another
            continue
        place = f"{source}, line {line}"
        if len(cells) < layout.width or any(map(str.strip, cells[layout.width :])):
            raise InputError(
                f"{place}: the row has {len(cells)} cells under {layout.width} headers; "
                "complete or remove it, and put quotes round any cell that holds a comma"
            )
        values += _spectrum(channel_cells(cells), place).data
        if len(values) > 8 * MAX_VALUES:
            raise InputError(f"{place}: the table is over the limit of {MAX_VALUES:,} values; split it")
        places.append(place)
        for name, column in layout.others.items():
            columns[name].append(unguarded(cells[column].strip()))
    if not places:
        raise InputError(f"{source}: there is a header but no spectrum; add one row per spectrum")
    if len(places) > 2 and (label := key(cells[0])) in SUMMARY_LABELS:
        raise InputError(f"{places[-1]}: the {label} of the rows above is no spectrum; remove the row")
    flags = next((cells for name, cells in columns.items() if key(name) == "simulated"), [])
    return Spectra(
        layout.axis,
        np.frombuffer(values).reshape(len(places), -1),
        places,
        columns,
        simulated=any(flag.casefold() == "true" for flag in flags),
    )


def _layout(header: Sequence[str], place: str) -> Layout:
    names = [unguarded(cell.strip()) for cell in header]
    while not names[-1]:
        names.pop()
    positions = [number(name) for name in names]
    channels = [column for column, position in enumerate(positions) if not math.isnan(position)]
    if len(channels) < 2:
        raise InputError(f"{place}: found no channels; {_remedy(names)}")

    axis = np.array(positions)[channels]
    steps = np.sign(np.diff(axis))
    for step in np.flatnonzero((steps == 0) | (steps != steps[0]))[:1]:
        column = channels[step + 1]
        fault = "repeated" if (axis == axis[step + 1]).sum() > 1 else "out of order"
        raise InputError(
            f"{place}, column {column + 1}: channel {names[column]} is {fault}; the first row must be "
            "the header, and its numbers must rise or fall throughout"
        )

    others: dict[str, int] = {}
    seen: dict[str, int] = {}
    for column in np.flatnonzero(np.isnan(positions)).tolist():
        name = names[column] or f"column {column + 1}"
        if channels[0] < column < channels[-1] and not names[column][:1].isalpha():
            raise InputError(
                f"{place}, column {column + 1}: the header {names[column][:40]!r} stands among the "
                "channels but is not a number; correct it or remove the column"
            )
        if (first := seen.setdefault(key(name), column)) != column:
            raise InputError(
                f"{place}: columns {first + 1} and {column + 1} are both named {name!r}; rename one"
            )
        others[name] = column
    return Layout(axis, channels, others, len(names))


def _remedy(names: Sequence[str]) -> str:
    for mark, called in ((";", "semicolons"), ("\t", "tabs")):
        if any(mark in name for name in names):
            return f"the cells seem separated by {called}, so save the table with commas and decimal points"
    return "the first row must be the header, with each channel as a plain number such as 1650.5"


def _spectrum(cells: Sequence[str], place: str) -> Floats:
    """A row's channels, with NaN for a cell that holds no finite number."""
    # A row of plain numbers is the inside of a JSON array, which orjson reads several times faster.
    joined = ",".join(cells).encode()
    if not joined.translate(None, _NUMERALS):
        with suppress(orjson.JSONDecodeError):
            if len(parsed := orjson.loads(b"[%b]" % joined)) == len(cells):
                return np.fromiter(parsed, np.float64, len(parsed))
    values = np.array([number(cell) for cell in cells])
    commas = list(filter(_DECIMAL_COMMA.match, cells))
    if len(commas) > len(cells) / 2:
        raise InputError(f"{place}: {commas[0][:40]!r} has a comma; save the table with decimal points")
    return values
