"""Tables with one row for each spectrum: reading any of them, and writing the plain table."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np

from milkwatch.columns import has, key
from milkwatch.data.spectra import Spectra
from milkwatch.io import headers
from milkwatch.io.decimals import Decimals, is_number
from milkwatch.io.fields import SUMMARY_LABELS, fields
from milkwatch.io.rows import Grid, Row
from milkwatch.io.settings import Input, Ramp
from milkwatch_edge.arrays import Floats
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.cells import PlainTable, unguarded
from milkwatch_edge.formats.files import PLAIN_TABLE, Output

MAX_VALUES = 250_000_000
BLOCK_COLUMNS = 50


@dataclass(frozen=True)
class Layout:
    """Which columns are channels, and which are not."""

    channels: list[int]
    others: list[int]
    width: int
    decimals: Decimals

    def quickly(self, row: Row) -> tuple[Floats, list[str]] | None:
        """An ordinary row's spectrum and other cells, without splitting its channels into cells."""
        first, last = self.channels[0], self.channels[-1]
        if row.rest is None or len(row.first) > first or last - first >= len(self.channels):
            return None
        *before, text = row.rest.split(row.separator, first - len(row.first))
        if last == self.width - 1:
            text, after = text.rstrip(row.separator), []
        else:
            text, *after = text.rsplit(row.separator, self.width - 1 - last)
        values = self.decimals.quickly(text, row.separator, len(self.channels))
        return None if values is None else (values, row.first + before + after)


def read_table(grid: Grid, start: int, settings: Input, forgiving: bool = False) -> Spectra:
    """The rows under the header in row `start`. If `forgiving`, a row of the wrong length is an unread spectrum."""
    header, body = grid.head[start], grid.head[start + 1 :]
    where = grid.place(header)
    names = [unguarded(cell) for cell in header.filled]
    found = headers.channels(names, settings.channels)
    others = [column for column in range(len(names)) if column not in found]
    if (
        start
        and len(above := grid.head[start - 1].filled) > len(others)
        and not any(names[c] for c in others)
    ):
        for column in others:  # the names are in one row, and the axis in the next
            names[column] = above[column] if column < len(above) and len(above) > min(found) else ""
    shown = [cell for row in body[:: len(body) // 8 + 1] for cell in row.filled[:: len(names) // 100 + 1]]
    layout = Layout([*found], others, len(names), Decimals.of(shown, grid.separator, settings.decimal))
    axis = _axis(names, found, where, layout.decimals, settings)
    _check_neighbours(names, layout, axis, body, where)

    values = bytearray()  # grows in place, so the numbers are never held twice
    places: list[str] = []
    texts, notes = [], []
    unread: dict[str, str] = {}
    for row in grid.rows(start + 1):
        place = grid.place(row)
        if row.cell(0) == header.cell(0) and _repeats(row, header, layout.channels[0]):
            continue
        if not (parts := layout.quickly(row)):
            if _is_remark(row, layout, first=not places):
                notes.append(f"{place} holds no spectrum, and was passed over: {row.filled[0][:40]!r}.")
                continue
            cells = row.cells + [""] * layout.width
            if len(row.cells) < layout.width or len(row.filled) > layout.width:
                unread[place] = (
                    f"{place}: the row has {len(row.cells)} cells under {layout.width} headers; "
                    "complete or remove it, and put quotes round any cell that holds the separator"
                )
                if not forgiving:
                    raise InputError(unread[place])
                parts = np.full(axis.size, np.nan), [cells[c] if c == 0 else "" for c in others]
            else:
                parts = layout.decimals.values([cells[c] for c in found], place), [cells[c] for c in others]
        values += parts[0].data
        if len(values) > 8 * MAX_VALUES:
            raise InputError(f"{place}: the table is over the limit of {MAX_VALUES:,} values; split it")
        places.append(place)
        texts.append(parts[1])
        label = row.cell(0)
    if not places:
        raise InputError(f"{grid.source}: there is a header but no spectrum; add one row per spectrum")
    if len(unread) == len(places):
        raise InputError(unread[places[0]])
    if len(places) > 2 and key(label) in SUMMARY_LABELS:
        raise InputError(f"{places[-1]}: the {key(label)} of the rows above is no spectrum; remove the row")

    raw = [(column, names[column], [cells[i] for cells in texts]) for i, column in enumerate(others)]
    if settings.channels and (spare := _other_blocks(names, others)):
        raw = [entry for entry in raw if entry[0] not in spare]
        notes.append(f"{grid.source}: {len(spare)} columns in other numbered blocks were left out.")
    read = fields(raw, where, places, layout.decimals, settings)
    said = " ".join(
        {re.sub(r"[\d.,]{2,}", " ", names[column]) for column in found}
        | set(filter(headers.names_axis, names[:1]))
    )
    signals = headers.signals_in(said)
    return Spectra(
        axis,
        np.frombuffer(values).reshape(len(places), -1),
        places,
        read.columns,
        headers.unit_in(said, where),
        signals[0] if len(signals) == 1 else None,
        doubts=read.doubts,
        unread=unread,
        notes=[*notes, *unread.values()],
    )


def _other_blocks(names: Sequence[str], others: Sequence[int]) -> set[int]:
    """The columns of spectra that were not chosen, such as dark_1 to dark_256."""
    stems = {column: names[column].rstrip("0123456789.") for column in others if names[column][-1:].isdigit()}
    counts = Counter(stems.values())
    return {column for column, stem in stems.items() if counts[stem] >= BLOCK_COLUMNS}


def _repeats(row: Row, header: Row, channel: int) -> bool:
    """As where tables are pasted one below another."""
    return row.cell(channel) == header.cell(channel) and row.filled == header.filled


def _is_remark(row: Row, layout: Layout, first: bool) -> bool:
    """A comment, a footer, or a row of units under the header."""
    text = row.filled[0]
    if first and not any(map(is_number, row.filled)):
        under = row.cell(layout.channels[0])
        if headers.names_axis(under) or headers.signals_in(under) or key(under) in ("au", "a.u."):
            return True
    return len(row.filled) == 1 and (text.startswith("#") or (len(row.cells) == 1 and " " in text))


def _axis(
    names: Sequence[str], found: dict[int, str], place: str, decimals: Decimals, settings: Input
) -> Floats:
    axis = headers.axis_of([*found.values()], decimals, lambda n: f"{place}, column {[*found][n] + 1}")
    if settings.axis is None or not key(names[min(found)]).startswith(key(settings.channels or "")):
        return axis
    if isinstance(settings.axis, Ramp):
        axis = np.round(settings.axis.start + settings.axis.step * np.abs(axis - axis[0]), 9)
    elif len(settings.axis) == len(found):
        axis = np.array(settings.axis)
    else:
        raise InputError(
            f"{place}: there are {len(found)} channels, and the recipe's axis has {len(settings.axis)}"
        )
    headers.check_order(axis, lambda _: f"{place}: the recipe's input.axis")
    return axis


def _check_neighbours(
    names: Sequence[str], layout: Layout, axis: Floats, body: Sequence[Row], place: str
) -> None:
    """A channel whose header is damaged must not pass for a note."""
    first, last = layout.channels[0], layout.channels[-1]
    for column in (column for column in layout.others if first - 1 <= column <= last + 1):
        name, cells = names[column], [row.cell(column) for row in body[:10]]
        if not name:
            damaged = any(is_number(cell) and not cell.isdigit() for cell in cells)
            damaged |= first < column < last
        else:
            damaged = headers.is_damaged(name, axis) and any(map(is_number, cells))
            damaged |= first < column < last and not name[0].isalpha()
        if damaged:
            raise InputError(
                f"{place}, column {column + 1}: the header {name[:40]!r} stands among the channels but is not "
                "a position; correct it, give it a name in words, or remove the column"
            )


def save_table(spectra: Spectra, path: Path) -> Path:
    with Output(path, PLAIN_TABLE).open_text() as file:
        write_table(spectra, file)
    return path


def write_table(spectra: Spectra, file: TextIO) -> None:
    """The plain table, which reads back to the same axis, values and columns. Open `file` as UTF-8."""
    columns = dict(spectra.columns)
    if spectra.simulated and not has(spectra, "simulated"):
        columns["simulated"] = ["true"] * len(spectra)
    rows = ((cells, values) for values, *cells in zip(spectra.values, *columns.values(), strict=True))
    PlainTable(list(columns), spectra.axis, rows).write(file)
