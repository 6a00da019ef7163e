"""Numbers written with a decimal point or a decimal comma, and perhaps in groups of thousands."""

import math
import re
import struct
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import numpy as np
import orjson

from milkwatch.columns import number
from milkwatch_edge.arrays import Floats
from milkwatch_edge.errors import InputError

OTHER = {".": ",", ",": "."}
_GAPS = "'\u2019\u00a0\u202f "
_WRITTEN = {
    mark: re.compile(
        rf"[+\-\u2212]?((\d+|[1-9]\d{{0,2}}([{group}{_GAPS}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    )
    for mark, group in OTHER.items()
}
_PLAIN = {
    mark: str.maketrans({mark: ".", "\u2212": "-"} | dict.fromkeys(group + _GAPS, ""))
    for mark, group in OTHER.items()
}
_ORDINARY = re.compile(r"-?[0-9]+\.([0-9]{1,2}|[0-9]{4,})")  # most cells, and never in doubt
_BOOKED = re.compile(r"\( *([\d.,][^()]*)\)|([\d.,].*)[-\u2212]")
_NUMERALS = b"0123456789+-.eE, "


def booked(cell: str) -> str | None:
    """The digits of what may be a negative as bookkeeping writes it: `(0.2)` or `0.2-`."""
    match = _BOOKED.fullmatch(cell)
    return match and (match[1] or match[2]).strip()


def readings(cell: str) -> dict[str, str]:
    """The cell as a plain number, under each decimal mark that makes it one."""
    cell = cell.strip()
    if _ORDINARY.fullmatch(cell):
        return {".": cell}
    if cell.endswith((")", "-", "\u2212")) and (size := booked(cell)):
        cell = f"-{size}"
    return {mark: cell.translate(_PLAIN[mark]) for mark, form in _WRITTEN.items() if form.fullmatch(cell)}


def is_number(cell: str) -> bool:
    return bool(readings(cell))


def marks_shown(cells: Iterable[str]) -> Counter[str]:
    """How many cells are a number under one decimal mark only."""
    marked = [readings(cell) for cell in cells if "." in cell or "," in cell]
    return Counter([mark for found in marked if len(found) == 1 for mark in found])


@dataclass(frozen=True)
class Decimals:
    """A file's decimal `mark`. Unless `sure`, it is a guess; if `told`, the other mark groups thousands.

    A workbook is `mixed`: its numbers come with a point, and those stored as text with their writer's mark.
    """

    mark: str
    sure: bool = True
    told: bool = False
    mixed: bool = False

    @classmethod
    def of(cls, cells: Sequence[str], separator: str | None, option: str | None) -> Decimals:
        """By what the cells show, and where they show nothing by the option or the separator."""
        given = {"point": ".", "comma": ",", None: None}[option]
        shown = marks_shown(cells)
        dotted = any("." in cell and is_number(cell) for cell in cells)
        if dotted and (separator is None or (separator == "," and not shown[","])):
            mark = "."
        elif shown:
            mark = shown.most_common(1)[0][0]
        elif given:
            mark = given
        elif separator == ";" and not dotted:  # a spreadsheet turns to semicolons where the comma is taken
            mark = ","
        else:
            return cls(".", sure=separator != ";")
        return cls(mark, told=mark == given, mixed=separator is None)

    def plain(self, cell: str, place: str) -> str | None:
        """The cell as Python writes numbers, or None if it is no number with this file's mark."""
        found = readings(cell)
        if len(set(found.values())) > 1 and not (self.sure and (self.told or self.mark in cell)):
            small, large = sorted(map(float, found.values()), key=abs)
            raise InputError(
                f"{place}: {cell.strip()!r} could be {small:g} or {large:g}; "
                "name the decimal mark with --decimal point or --decimal comma"
            )
        return found.get(self.mark) or (found.get(OTHER[self.mark]) if self.mixed else None)

    def values(self, cells: Sequence[str], place: str) -> Floats:
        """The cells as numbers, with NaN for any that is none."""
        quick = self.quickly("\t".join(cells), "\t", len(cells))
        if quick is not None:
            return quick
        return np.array([number(text) if (text := self.plain(cell, place)) else math.nan for cell in cells])

    def quickly(self, text: str, separator: str, count: int) -> Floats | None:
        """`count` ordinary numbers, a few of them perhaps blank; None if the text holds anything else."""
        if (OTHER[self.mark] != separator and OTHER[self.mark] in text) or (not self.sure and "." in text):
            return None
        if self.mark == separator:
            return None
        joined = text.replace(self.mark, ".").replace(separator, ",").encode()
        if joined.translate(None, _NUMERALS) or len(parsed := _parsed(joined)) != count:
            return None
        return np.frombuffer(bytearray(struct.pack(f"{count}d", *parsed)))  # faster than np.array


def _parsed(joined: bytes) -> list[float]:
    """Numerals between commas, or nothing if one is no finite number. JSON is fastest, but has no `.5` or `+5`."""
    with suppress(orjson.JSONDecodeError):
        return cast(list[float], orjson.loads(b"[%b]" % joined))
    with suppress(ValueError):
        parsed = [float(cell or "nan") for cell in joined.split(b",")]
        if joined.strip(b",") and not any(map(math.isinf, parsed)):
            return parsed
    return []
