"""The numbers of a JCAMP-DX table: plain (AFFN), packed (PAC), squeezed (SQZ), differences (DIF) and repeats (DUP).

McDonald and Wilks, Applied Spectroscopy 42 (1988) 151. In the compressed forms a letter stands for a number's sign
and first digit, and says which form it is in.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from milkwatch_edge.formats.instruments.scans import Unreadable

Line = tuple[int, str]  # its number in the file, and its text

DIGITS = r"(?<![.\d])(?:\d++\.?+\d*+|\.\d++)"
PLAIN = re.compile(rf"[+-]?{DIGITS}(?:[Ee][+-]?\d{{1,3}}+)?+(?![.\d])|\?")
# Beside compressed numbers, E starts an exponent only if a sign follows. Otherwise it is a squeezed 5.
MIXED = re.compile(rf"[+-]?{DIGITS}(?:[Ee][+-]\d{{1,3}}+)?+(?![.\d])|[@%A-Za-s]\d*+\.?+\d*+(?!\.)|\?")
SEPARATORS = " \t,;"


def _letters(positive: str, negative: str) -> dict[str, str]:
    return {c: str(i) for i, c in enumerate(positive)} | {c: str(-i) for i, c in enumerate(negative, 1)}


SQZ = _letters("@ABCDEFGHI", "abcdefghi")
DIF = _letters("%JKLMNOPQR", "jklmnopqr")
DUP = {c: str(i) for i, c in enumerate("STUVWXYZs", 1)}


class Mark(NamedTuple):
    """The x that starts a line, as written, and the index of the point that it belongs to."""

    line: int
    x: str
    point: int


def plain(lines: Sequence[Line]) -> list[float]:
    """Every number of an uncompressed table."""
    return [_value(token) for line in lines for token in _tokens(PLAIN, line)]


def ordinates(lines: Sequence[Line], points: int) -> tuple[list[float], list[Mark]]:
    """The y values of an (X++(Y..Y)) table, and each line's x."""
    pattern = PLAIN if all(_is_plain(text) for _, text in lines) else MIXED
    values: list[float] = []
    marks = []
    repeats_last = False  # after a line that ends in a difference, the next repeats its last value as a check
    for number, text in lines:
        x, *tokens = _tokens(pattern, (number, text)) or [""]
        if not tokens or not PLAIN.fullmatch(x) or x == "?":
            raise Unreadable(f"line {number} is not an x followed by y values")
        marks.append(Mark(number, x, len(values) - repeats_last))
        row, ends_in_difference = _expanded(tokens, points - marks[-1].point, number)
        if repeats_last:
            closing_zero = row == [0] and len(values) == points  # some writers end so, in place of the check
            if not closing_zero and not math.isclose(row[0], values[-1], rel_tol=1e-9, abs_tol=1e-9):
                raise Unreadable(f"line {number} does not start with the value that ends the line before it")
            del row[0]
        values += row
        repeats_last = ends_in_difference
    return values, marks


def _is_plain(text: str) -> bool:
    rest, count = PLAIN.subn("", text)
    return count > 1 and not rest.strip(SEPARATORS)


def _tokens(pattern: re.Pattern[str], line: Line) -> list[str]:
    number, text = line
    if stray := pattern.sub("", text).strip(SEPARATORS):
        raise Unreadable(f"line {number} has {stray[:10]!r} among its numbers")
    return pattern.findall(text)


def _value(token: str) -> float:
    return math.nan if token == "?" else float(SQZ.get(token[0], token[0]) + token[1:])


def _expanded(tokens: list[str], room: int, line: int) -> tuple[list[float], bool]:
    """One line's values, of which there may be `room`, and whether the last was a difference."""
    row: list[float] = []
    difference: float | None = None
    for token in tokens:
        letter = token[0]
        count = 1.0
        if not row and (letter in DIF or letter in DUP):
            raise Unreadable(f"line {line} starts with a difference or a repeat, and no value")
        if letter in DUP:
            count = float(DUP[letter] + token[1:]) - 1
        else:
            difference = float(DIF[letter] + token[1:]) if letter in DIF else None
        if len(row) + count > room:
            raise Unreadable(f"by line {line} it holds more points than NPOINTS states")
        if letter in DUP or letter in DIF:
            row += [row[-1] + (difference or 0) * i for i in range(1, int(count) + 1)]
        else:
            row.append(_value(token))
    return row, difference is not None
