"""The columns beside the spectra, put in the plain table's terms: its names, blanks, numbers and times."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from unicodedata import normalize

from milkwatch.columns import is_blank, key
from milkwatch.io.dates import iso_times
from milkwatch.io.decimals import OTHER, Decimals, booked, is_number, marks_shown, readings
from milkwatch.io.headers import is_numbering, names_axis, roughly
from milkwatch.io.settings import Input
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.cells import unguarded

ALIASES = {
    "sample": re.compile(r"sample[.-]?(id|name|no\.?|nr\.?|number|code|#)|id"),
    "time": re.compile(r"timestamp|date[/&-]?time"),
}
SUMMARY_LABELS = ("total", "sum", "mean", "average")
_UNPLAIN = re.compile(r"[^0-9.\-]")
_CLOCK = re.compile(r"\d\d?:\d\d(:[\d.]+)? ?([ap]m)?", re.IGNORECASE)


@dataclass(frozen=True)
class Fields:
    """`doubts` holds, by a column's key, why it cannot be used."""

    columns: dict[str, list[str]]
    doubts: dict[str, str]


def fields(
    raw: Sequence[tuple[int, str, list[str]]],
    header: str,
    places: Sequence[str],
    decimals: Decimals,
    settings: Input,
) -> Fields:
    """From each column's place in the file, name and cells. `header` is the place of the names."""
    columns = _named(raw, header, settings)
    doubts = {}
    for name, cells in columns.items():
        if key(name) == "sample" or ALIASES["sample"].fullmatch(key(name)):
            continue
        cells = columns[name] = ["" if is_blank(cell) else cell for cell in cells]
        try:
            if key(name) == "time":
                columns[name] = iso_times(cells, places, settings.dates)
            else:
                columns[name] = _numbers(name, cells, places, decimals)
        except InputError as error:
            doubts[key(name)] = str(error)
    return Fields(columns, doubts)


def _named(raw: Sequence[tuple[int, str, list[str]]], header: str, settings: Input) -> dict[str, list[str]]:
    ours = {key(theirs): name for name, theirs in settings.columns.items()}
    renamed = {key(ours[key(name)]) for _, name, _ in raw if key(name) in ours}
    columns: dict[str, list[str]] = {}
    seen: dict[str, int] = {}
    unnamed = None
    for column, name, cells in raw:
        cells = [unguarded(normalize("NFC", cell.strip())) for cell in cells]
        if not any(cells) and (not name or names_axis(name)):
            continue
        leading = not any(map(any, columns.values())) and (not name or names_axis(name))
        name = ours.get(key(name)) or (
            f"{name} in file" if key(name) in renamed else name or f"column {column + 1}"
        )
        if (first := seen.setdefault(key(name), column)) != column:
            raise InputError(
                f"{header}: columns {first + 1} and {column + 1} are both named {name!r}; rename one"
            )
        columns[name] = cells
        if leading and not (all(map(is_number, cells)) and is_numbering(roughly(cells))):
            unnamed = name

    keys = {key(name): name for name in columns}
    if "date" in keys and "time" in keys:
        days, clocks = columns[keys["date"]], columns[keys["time"]]
        columns[keys["time"]] = [
            f"{d} {c}" if _CLOCK.fullmatch(c) else c for d, c in zip(days, clocks, strict=True)
        ]
    for name, form in ALIASES.items():
        if name not in keys and (alias := max(filter(form.fullmatch, keys), key=len, default=None)):
            columns = {name: columns[keys[alias]]} | columns
            keys[name] = name
    if "sample" not in keys and unnamed:
        columns = {"sample": columns.pop(unnamed)} | columns
    return columns


def _numbers(name: str, cells: list[str], places: Sequence[str], decimals: Decimals) -> list[str]:
    """Any cell that is a number, written plainly. A column may have a decimal mark of its own.

    `(3.9)` and `2-` stay as they are: outside a spectrum, they may be a doubtful result or a grade.
    """
    if decimals.sure and decimals.mark == "." and not _UNPLAIN.search("".join(cells)):
        return cells
    distinct = dict(zip(reversed(cells), reversed(places), strict=True))
    distinct.pop("", None)
    percent = all(cell.endswith("%") and is_number(cell[:-1]) for cell in distinct)
    bare = {cell: cell[:-1] if percent else cell for cell in reversed(distinct)}
    shown = marks_shown(bare.values())
    if len(shown) == 1 and (OTHER[decimals.mark] in shown or not decimals.sure) and shown.total() > 1:
        decimals = Decimals(next(iter(shown)))
    plain = {
        cell: decimals.plain(text, f"{distinct[cell]}, column {name!r}")
        or readings(text).get(OTHER[decimals.mark])
        for cell, text in bare.items()
        if not booked(text)
    }
    return [plain.get(cell) or cell for cell in cells]
