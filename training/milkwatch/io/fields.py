"""The columns beside the spectra: their names, numbers and times, rewritten as the plain table has them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from unicodedata import normalize

from milkwatch.columns import is_blank, key
from milkwatch.data.spectra import Spectra
from milkwatch.io.decimals import (
    OTHER_MARK,
    Decimals,
    accounting_negative,
    count_marks,
    interpretations,
    is_number,
)
from milkwatch.io.headers import is_axis_label, is_numbering, rough_numbers
from milkwatch.io.settings import Input
from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.cells import unguarded
from milkwatch_edge.formats.times import format_time, parse_time

ALIASES = {
    "sample": re.compile(r"sample[.-]?(id|name|no\.?|nr\.?|number|code|#)|id"),
    "time": re.compile(r"timestamp|date[/&-]?time"),
}
SUMMARY_LABELS = ("total", "sum", "mean", "average")
_NOT_PLAIN = re.compile(r"[^0-9.\-]")
_CLOCK = re.compile(r"\d\d?:\d\d(:[\d.]+)? ?([ap]m)?", re.IGNORECASE)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?")
_EPOCH = re.compile(r"(\d{9,10}|\d{13})(\.\d*)?")
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)([./-]) ?(\d\d?)\2 ?\d\d")
_NO_DATE = re.compile(r"(?!\d{8}$|\d{12}$|\d{14}$)\d*[.,/-]?\d*")
_BEFORE_OFFSET = re.compile(r"(GMT|UTC)(?=[+-]\d)")  # dateutil reads GMT+2 as two hours behind

RawColumn = tuple[int, str, list[str]]  # its index in the file, its name and its cells


def with_columns(
    spectra: Spectra, raw: Sequence[RawColumn], *, header: str, decimals: Decimals, settings: Input
) -> Spectra:
    """The spectra with these columns, and `doubts` about any that could be misread. `header` is the names' place."""
    columns = _by_name(raw, header, settings)
    doubts = {}
    for name, cells in columns.items():
        if is_sample_header(name):
            continue
        cells = columns[name] = ["" if is_blank(cell) else cell for cell in cells]
        try:
            if key(name) == "time":
                columns[name] = _iso_times(cells, spectra.places, settings.dates)
            else:
                columns[name] = _plain_numbers(name, cells, spectra.places, decimals)
        except InputError as error:
            doubts[key(name)] = str(error)
    return replace(spectra, columns=columns, doubts=doubts)


def is_sample_header(name: str) -> bool:
    return key(name) == "sample" or bool(ALIASES["sample"].fullmatch(key(name)))


def _by_name(raw: Sequence[RawColumn], header: str, settings: Input) -> dict[str, list[str]]:
    """The columns by name, after `--column`. `sample` and `time` are also found under other usual headers."""
    new_names = {key(old): name for name, old in settings.columns.items()}
    renamed = {key(new_names[key(name)]) for _, name, _ in raw if key(name) in new_names}
    columns: dict[str, list[str]] = {}
    seen: dict[str, int] = {}
    unnamed = None
    for column, name, cells in raw:
        cells = [unguarded(normalize("NFC", cell.strip())) for cell in cells]
        nameless = not name or is_axis_label(name)
        if nameless and not any(cells):
            continue
        leading = nameless and not any(map(any, columns.values()))
        name = new_names.get(key(name)) or (
            f"{name} in file" if key(name) in renamed else name or f"column {column + 1}"
        )
        if (first := seen.setdefault(key(name), column)) != column:
            raise InputError(
                f"{header}: columns {first + 1} and {column + 1} are both named {name!r}; rename one"
            )
        columns[name] = cells
        if leading and not (all(map(is_number, cells)) and is_numbering(rough_numbers(cells))):
            unnamed = name

    keys = {key(name): name for name in columns}
    if "date" in keys and "time" in keys:
        pairs = zip(columns[keys["date"]], columns[keys["time"]], strict=True)
        columns[keys["time"]] = [f"{day} {time}" if _CLOCK.fullmatch(time) else time for day, time in pairs]
    for name, form in ALIASES.items():
        if name not in keys and (alias := max(filter(form.fullmatch, keys), key=len, default=None)):
            columns = {name: columns[keys[alias]]} | columns
            keys[name] = name
    if "sample" not in keys and unnamed:
        columns = {"sample": columns.pop(unnamed)} | columns
    return columns


def _plain_numbers(name: str, cells: list[str], places: Sequence[str], decimals: Decimals) -> list[str]:
    """The cells, with each number written as Python writes it. A column may have its own decimal mark.

    `(3.9)` and `2-` stay as they are: outside a spectrum, they may be a doubtful result or a grade.
    """
    if decimals.certain and decimals.mark == "." and not _NOT_PLAIN.search("".join(cells)):
        return cells
    distinct = dict(zip(reversed(cells), reversed(places), strict=True))
    distinct.pop("", None)
    percent = all(cell.endswith("%") and is_number(cell[:-1]) for cell in distinct)
    bare = {cell: cell[:-1] if percent else cell for cell in reversed(distinct)}
    shown = count_marks(bare.values())
    if len(shown) == 1 and (OTHER_MARK[decimals.mark] in shown or not decimals.certain) and shown.total() > 1:
        decimals = Decimals(next(iter(shown)))
    plain = {
        cell: decimals.plain(text, f"{distinct[cell]}, column {name!r}")
        or interpretations(text).get(OTHER_MARK[decimals.mark])
        for cell, text in bare.items()
        if not accounting_negative(text)
    }
    return [plain.get(cell) or cell for cell in cells]


def _iso_times(cells: Sequence[str], places: Sequence[str], order: str | None) -> list[str]:
    """The cells as ISO 8601. `order` says whether 01/02/2027 is day-first, if no other cell shows it."""
    others = {cell: places[row] for row, cell in enumerate(cells) if cell and not _ISO.fullmatch(cell)}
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
        day_first &= bool(_DAY_AND_MONTH.search(cell))  # or 2027/01/02 would be read as 1 February
        written = _BEFORE_OFFSET.sub("", cell)
        moment = parse(written, default=datetime.min, dayfirst=day_first, tzinfos=_offset)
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
