"""Times as labs write them, rewritten as ISO 8601."""

import re
from collections.abc import Sequence
from datetime import datetime

from milkwatch_edge.errors import InputError
from milkwatch_edge.formats.times import format_time, parse_time

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?")
_EPOCH = re.compile(r"(\d{9,10}|\d{13})(\.\d*)?")
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)([./-]) ?(\d\d?)\2 ?\d\d")
_NO_DATE = re.compile(r"(?!\d{8}$|\d{12}$|\d{14}$)\d*[.,/-]?\d*")
_BEFORE_OFFSET = re.compile(r"(GMT|UTC)(?=[+-]\d)")  # dateutil reads GMT+2 as two hours behind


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
