"""Tables with one row for each spectrum: reading any of them, and writing the plain table."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TextIO

import numpy as np

from milkwatch.columns import has, key
from milkwatch.data.spectra import Location, Spectra
from milkwatch.io import headers
from milkwatch.io.decimals import Decimals, is_number
from milkwatch.io.fields import SUMMARY_LABELS, with_columns
from milkwatch.io.rows import Grid, Row
from milkwatch.io.settings import EvenAxis, Input
from milkwatch_edge.arrays import Floats
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.cells import PlainTable, unguarded
from milkwatch_edge.formats.files import PLAIN_TABLE, Output

MAX_VALUES = 250_000_000
BLOCK_COLUMNS = 50


@dataclass(frozen=True)
class Layout:
    """A table's columns: which are channels and which are not, how many there are, and their decimal mark."""

    channels: list[int]
    others: list[int]
    width: int
    decimals: Decimals

    def parse_fast(self, row: Row) -> tuple[Floats, list[str]] | None:
        """An ordinary row's spectrum and other cells, without splitting its channels into cells."""
        first = self.channels[0]
        last = self.channels[-1]
        if row.rest is None or len(row.first) > first or last - first >= len(self.channels):
            return None
        *before, text = row.rest.split(row.separator, first - len(row.first))
        if last == self.width - 1:
            text = text.rstrip(row.separator)
        text, *after = text.rsplit(row.separator, self.width - 1 - last)
        values = self.decimals.parse_fast(text, row.separator, len(self.channels))
        return None if values is None else (values, row.first + before + after)


def read_table(grid: Grid, start: int, settings: Input, *, keep_bad_rows: bool) -> Spectra:
    """Read the rows under the header in row `start`. With `keep_bad_rows`, a row of the wrong length becomes NaN."""
    header, *body = grid.head[start:]
    where = grid.place(header)
    names = [unguarded(cell) for cell in header.filled]
    found = headers.channels(names, settings.channels)
    others = [column for column in range(len(names)) if column not in found]
    above = grid.head[start - 1].filled if start else []
    if len(above) > max(len(others), min(found)) and not any(names[column] for column in others):
        for column in others:  # the names are in one row, and the axis in the next
            names[column] = above[column] if column < len(above) else ""
    shown = [cell for row in body[:: len(body) // 8 + 1] for cell in row.filled[:: len(names) // 100 + 1]]
    layout = Layout([*found], others, len(names), Decimals.of(shown, grid.separator, settings.decimal))
    axis = headers.parse_axis(
        [*found.values()], layout.decimals, lambda n: f"{where}, column {[*found][n] + 1}"
    )
    if key(names[min(found)]).startswith(key(settings.channels or "")):
        axis = _with_recipe_axis(axis, settings, where)
    _check_neighbours(names, layout, axis=axis, body=body, place=where)

    values = bytearray()  # grows in place, so the numbers are never held twice
    places: list[Location] = []
    texts = []
    notes = []
    unread: dict[str, str] = {}
    for row in grid.rows(start + 1):
        place = grid.place(row)
        # Pasted tables repeat their header. Comparing two cells first saves splitting each row.
        starts_alike = all(row.cell(c) == header.cell(c) for c in (0, layout.channels[0]))
        if starts_alike and row.filled == header.filled:
            continue
        if not (parts := layout.parse_fast(row)):
            if _is_remark(row, layout, first=not places):
                notes.append(f"{place} holds no spectrum, and was passed over: {row.filled[0][:40]!r}.")
                continue
            cells = row.cells + [""] * layout.width
            if len(row.cells) < layout.width or len(row.filled) > layout.width:
                unread[place] = (
                    f"{place}: the row has {len(row.cells)} cells under {layout.width} headers; "
                    "complete or remove it, and put quotes round any cell that holds the separator"
                )
                if not keep_bad_rows:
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
    spectra = Spectra(axis, np.frombuffer(values).reshape(len(places), -1), places, unread=unread)
    spectra = with_columns(spectra, raw, header=where, decimals=layout.decimals, settings=settings)
    labels = {re.sub(r"[\d.,]{2,}", " ", names[column]) for column in found}
    words = " ".join([*labels, *filter(headers.is_axis_label, names[:1])])
    signals = headers.signals_in(words)
    signal = signals[0] if len(signals) == 1 else None
    notes += unread.values()
    return replace(spectra, unit=headers.unit_in(words, where), signal=signal, notes=notes)


def _other_blocks(names: Sequence[str], others: Sequence[int]) -> set[int]:
    """The columns of spectra that were not chosen, such as dark_1 to dark_256."""
    stems = {column: names[column].rstrip("0123456789.") for column in others if names[column][-1:].isdigit()}
    counts = Counter(stems.values())
    return {column for column, stem in stems.items() if counts[stem] >= BLOCK_COLUMNS}


def _is_remark(row: Row, layout: Layout, first: bool) -> bool:
    """Whether the row is a comment, a footer, or a row of units under the header."""
    text = row.filled[0]
    if first and not any(map(is_number, row.filled)):
        under = row.cell(layout.channels[0])
        if headers.is_axis_label(under) or headers.signals_in(under) or key(under) in ("au", "a.u."):
            return True
    return len(row.filled) == 1 and (text.startswith("#") or (len(row.cells) == 1 and " " in text))


def _with_recipe_axis(axis: Floats, settings: Input, place: str) -> Floats:
    """The positions that the recipe gives to the channels. If it gives none, `axis` as the headers have it."""
    if settings.axis is None:
        return axis
    if isinstance(settings.axis, EvenAxis):
        axis = np.round(settings.axis.start + settings.axis.step * np.abs(axis - axis[0]), 9)
    elif (count := len(settings.axis)) == axis.size:
        axis = np.array(settings.axis)
    else:
        raise InputError(f"{place}: there are {axis.size} channels, and the recipe's axis has {count}")
    headers.check_order(axis, lambda _: f"{place}: the recipe's input.axis")
    return axis


def _check_neighbours(
    names: Sequence[str], layout: Layout, axis: Floats, body: Sequence[Row], place: str
) -> None:
    """Refuse a mistyped channel header, which would otherwise be read as the name of another column."""
    first = layout.channels[0]
    last = layout.channels[-1]
    for column in (column for column in layout.others if first - 1 <= column <= last + 1):
        name = names[column]
        cells = [row.cell(column) for row in body[:10]]
        if not name:
            damaged = any(is_number(cell) and not cell.isdigit() for cell in cells)
            damaged |= first < column < last
        else:
            damaged = headers.is_mistyped_position(name, axis) and any(map(is_number, cells))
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
