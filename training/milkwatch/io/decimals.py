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

OTHER_MARK = {".": ",", ",": "."}
_GROUPING = "'\u2019\u00a0\u202f "  # between thousands, with either decimal mark
_NUMBER = {
    mark: re.compile(
        rf"[+\-\u2212]?((\d+|[1-9]\d{{0,2}}([{group}{_GROUPING}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    )
    for mark, group in OTHER_MARK.items()
}
_TO_PLAIN = {
    mark: str.maketrans({mark: ".", "\u2212": "-"} | dict.fromkeys(group + _GROUPING, ""))
    for mark, group in OTHER_MARK.items()
}
_ORDINARY = re.compile(r"-?[0-9]+\.([0-9]{1,2}|[0-9]{4,})")  # most cells, and never in doubt
_ACCOUNTING_NEGATIVE = re.compile(r"\( *([\d.,][^()]*)\)|([\d.,].*)[-\u2212]")
_NUMBER_BYTES = b"0123456789+-.eE, "


def accounting_negative(cell: str) -> str | None:
    """The digits of a negative number that is written as `(0.2)` or `0.2-`."""
    match = _ACCOUNTING_NEGATIVE.fullmatch(cell)
    return match and (match[1] or match[2]).strip()


def interpretations(cell: str) -> dict[str, str]:
    """The cell as a plain number, under each decimal mark that makes it one."""
    cell = cell.strip()
    if _ORDINARY.fullmatch(cell):
        return {".": cell}
    if cell.endswith((")", "-", "\u2212")) and (size := accounting_negative(cell)):
        cell = f"-{size}"
    return {mark: cell.translate(_TO_PLAIN[mark]) for mark, form in _NUMBER.items() if form.fullmatch(cell)}


def is_number(cell: str) -> bool:
    return bool(interpretations(cell))


def count_marks(cells: Iterable[str]) -> Counter[str]:
    """For each decimal mark, how many cells are a number with that mark and not with the other."""
    marked = [interpretations(cell) for cell in cells if "." in cell or "," in cell]
    return Counter([mark for found in marked if len(found) == 1 for mark in found])


@dataclass(frozen=True)
class Decimals:
    """A file's decimal `mark`. Unless `certain`, it is a guess. If the user `stated` it, the other groups thousands.

    A workbook is `mixed`: its numbers come with a point, and those stored as text with their writer's mark.
    """

    mark: str
    certain: bool = True
    stated: bool = False
    mixed: bool = False

    @classmethod
    def of(cls, cells: Sequence[str], separator: str | None, option: str | None) -> Decimals:
        """Find the mark from the cells, or else from the user's option, or else from the separator."""
        given = {"point": ".", "comma": ",", None: None}[option]
        shown = count_marks(cells)
        dotted = any("." in cell and is_number(cell) for cell in cells)
        if dotted and (separator is None or (separator == "," and not shown[","])):
            mark = "."
        elif shown:
            mark = shown.most_common(1)[0][0]
        elif given:
            mark = given
        elif separator == ";" and not dotted:  # spreadsheets use semicolons where decimals have commas
            mark = ","
        else:
            return cls(".", certain=separator != ";")
        return cls(mark, stated=mark == given, mixed=separator is None)

    def plain(self, cell: str, place: str) -> str | None:
        """The cell as Python writes numbers, or None if it is no number with this file's mark."""
        found = interpretations(cell)
        if len(set(found.values())) > 1 and not (self.certain and (self.stated or self.mark in cell)):
            small, large = sorted(map(float, found.values()), key=abs)
            raise InputError(
                f"{place}: {cell.strip()!r} could be {small:g} or {large:g}; "
                "name the decimal mark with --decimal point or --decimal comma"
            )
        return found.get(self.mark) or (found.get(OTHER_MARK[self.mark]) if self.mixed else None)

    def values(self, cells: Sequence[str], place: str) -> Floats:
        """The cells as numbers, with NaN for any that is none."""
        quick = self.parse_fast("\t".join(cells), "\t", len(cells))
        if quick is not None:
            return quick
        return np.array([number(text) if (text := self.plain(cell, place)) else math.nan for cell in cells])

    def parse_fast(self, text: str, separator: str, count: int) -> Floats | None:
        """`count` ordinary numbers, a few of them perhaps blank; None if the text holds anything else."""
        has_other_mark = OTHER_MARK[self.mark] != separator and OTHER_MARK[self.mark] in text
        if has_other_mark or self.mark == separator or (not self.certain and "." in text):
            return None
        joined = text.replace(self.mark, ".").replace(separator, ",").encode()
        if joined.translate(None, _NUMBER_BYTES) or len(parsed := _parse_floats(joined)) != count:
            return None
        return np.frombuffer(bytearray(struct.pack(f"{count}d", *parsed)))  # faster than np.array


def _parse_floats(joined: bytes) -> list[float]:
    """The numbers between commas, or [] if one is not finite. JSON is fastest, but has no `.5` or `+5`."""
    with suppress(orjson.JSONDecodeError):
        return cast(list[float], orjson.loads(b"[%b]" % joined))
    with suppress(ValueError):
        parsed = [float(cell or "nan") for cell in joined.split(b",")]
        if joined.strip(b",") and not any(map(math.isinf, parsed)):
            return parsed
    return []
