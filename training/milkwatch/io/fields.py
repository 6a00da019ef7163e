"""The columns beside the spectra: their names, numbers and times, rewritten as the plain table has them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from unicodedata import normalize

from milkwatch.columns import is_blank, key
from milkwatch.io.decimals import OTHER, Decimals, booked, is_number, marks_shown, readings
from milkwatch.io.headers import is_numbering, names_axis, roughly
from milkwatch.io.settings import Input
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.cells import unguarded
from milkwatch_edge.formats.times import format_time, parse_time

ALIASES = {
    "sample": re.compile(r"sample[.-]?(id|name|no\.?|nr\.?|number|code|#)|id"),
    "time": re.compile(r"timestamp|date[/&-]?time"),
}
SUMMARY_LABELS = ("total", "sum", "mean", "average")
_UNPLAIN = re.compile(r"[^0-9.\-]")
_CLOCK = re.compile(r"\d\d?:\d\d(:[\d.]+)? ?([ap]m)?", re.IGNORECASE)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?")
_EPOCH = re.compile(r"(\d{9,10}|\d{13})(\.\d*)?")
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)([./-]) ?(\d\d?)\2 ?\d\d")
_NO_DATE = re.compile(r"(?!\d{8}$|\d{12}$|\d{14}$)\d*[.,/-]?\d*")
_BEFORE_OFFSET = re.compile(r"(GMT|UTC)(?=[+-]\d)")  # dateutil reads GMT+2 as two hours behind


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


def iso_times(cells: Sequence[str], places: Sequence[str], order: str | None) -> list[str]:
    """`order` settles whether 01/02/2027 is day-first, where no other cell does."""
    others = {
        cell: place for cell, place in zip(cells, places, strict=True) if cell and not _ISO.fullmatch(cell)
    }
    day_first = _is_day_first(others, order)
    rewritten = {cell: _iso(cell, place, day_first) for cell, place in others.items()}
    return [rewritten.get(cell, cell) for cell in cells]


def _is_day_first(places: dict[str, str], order: str | None) -> bool:
    pairs = {cell: (int(m[1]), int(m[3])) for cell in places if (m := _DAY_AND_MONTH.search(cell))}
    by_day = next((cell for cell, (a, b) in pairs.items() if a > 12 >= b), None)
    by_month = next((cell for cell, (a, b) in pairs.items() if b > 12 >= a), None)
    if by_day and by_month:
        raise InputError(
            f"{places[by_month]}, column 'time': {by_month!r} is month-first and {by_day!r} is day-first; "
            "write all dates one way"
        )
    if by_day or by_month:
        return bool(by_day)
    if not order and (cell := next((cell for cell, (a, b) in pairs.items() if a != b), None)):
        raise InputError(
            f"{places[cell]}, column 'time': {cell!r} could be day-first or month-first; "
            "say which with --dates day-first or --dates month-first"
        )
    return order == "day-first"


def _iso(cell: str, place: str, day_first: bool) -> str:
    from dateutil.parser import parse

    try:
        if _EPOCH.fullmatch(cell):
            return format_time(parse_time(cell, None, 0))
        day_first &= bool(_DAY_AND_MONTH.search(cell))  # or 2027/01/02 would be turned round too
        moment = parse(
            _BEFORE_OFFSET.sub("", cell), default=datetime.min, dayfirst=day_first, tzinfos=_offset
        )
        if 1970 <= moment.year < 2200 and not _NO_DATE.fullmatch(cell):
            return moment.isoformat()
    except ValueError, OverflowError:
        pass
    raise InputError(
        f"{place}, column 'time': {cell[:40]!r} is no date and time that milkwatch can be sure of; "
        "write it like 2027-01-02 10:00, with any zone as an offset such as +01:00"
    )


def _offset(name: str | None, seconds: int | None) -> int | None:
    if name and seconds is None:
        raise ValueError("an abbreviation such as CST stands for several zones")
    return seconds
