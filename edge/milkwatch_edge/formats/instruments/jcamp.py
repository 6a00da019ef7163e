"""JCAMP-DX: labelled records (`##LABEL= value`) in blocks that run from TITLE to END, and may be nested.

A table's numbers are plain (AFFN), packed (PAC), squeezed (SQZ), differences (DIF) or repeats (DUP): see McDonald and
Wilks, Applied Spectroscopy 42 (1988) 151. In the compressed forms a letter stands for a number's sign and first digit,
and says which form it is in.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import AxisUnit, Signal
from milkwatch_edge.formats.instruments.scans import Scans, Unreadable, iso_time, point_count, stacked

FORMAT = "JCAMP-DX"
MAX_VALUES = 50_000_000  # repeats let a few bytes stand for any number of values
START = re.compile(rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*+(?:\$\$[^\r\n]*+\s*+)*+##")
SIGNATURE = re.compile(rb"##[ \t]*+(?:JCAMP[-_ ]?DX|XY ?DATA|XY ?POINTS)[ \t]*+=", re.IGNORECASE)
TABLES = ("XYDATA", "XYPOINTS")
NOT_OPTICAL = re.compile("NMR|MASS|INTERFEROGRAM|CHROMATOGRA")
UNITS: dict[AxisUnit, str] = {
    "cm-1": r"1/CM|CM\^?-1|WAVENUMBER",
    "nm": r"NANOMET|\bNM\b",
    "um": r"MICROMET|MICRON|\bUM\b",
}
SIGNALS: dict[Signal, str] = {
    "absorbance": r"ABSORBANCE|^ABS\b|LOG ?\(?1/[RT]",
    "transmittance": r"^\W*TRANSMI|^% ?T$",
    "reflectance": r"^\W*REFLECT|^% ?R$",
}
X_SLACK = 1.5  # steps by which a line's x may be off: some writers give that of the point before
Y_SLACK = 0.01  # share of the greatest value by which FIRSTY may be off
Line = tuple[int, str]  # its number in the file, and its text

DIGITS = r"(?<![.\d])(?:\d++\.?+\d*+|\.\d++)"
PLAIN = re.compile(rf"[+-]?{DIGITS}(?:[Ee][+-]?\d{{1,3}}+)?+(?![.\d])|\?")
# Beside compressed numbers, E starts an exponent only if a sign follows. Otherwise it is a squeezed 5.
MIXED = re.compile(rf"[+-]?{DIGITS}(?:[Ee][+-]\d{{1,3}}+)?+(?![.\d])|[@%A-Za-s]\d*+\.?+\d*+(?!\.)|\?")
SEPARATORS = " \t,;"


@dataclass
class Block:
    """One block. `labels` holds each record's first line, and `table` the lines of XYDATA or XYPOINTS."""

    labels: dict[str, str] = field(default_factory=dict)
    table: list[Line] = field(default_factory=list)

    def word(self, label: str) -> str:
        return self.labels.get(label, "").upper()

    def number(self, label: str, default: float | None = None) -> float:
        written = self.word(label).replace(",", ".")
        if not written and default is not None:
            return default
        if not PLAIN.fullmatch(written) or written == "?" or not math.isfinite(float(written)):
            raise Unreadable(f"{label} is missing or is not a number")
        return float(written)


def recognises(content: bytes, name: str) -> bool:
    head = content[: 1 << 16].replace(b"\0", b"")  # so that UTF-16 looks like ASCII
    return bool(START.match(head) and SIGNATURE.search(head))


def read(lines: Iterable[str]) -> Scans:
    blocks = _blocks(lines)
    if any("NTUPLES" in block.labels for block in blocks):
        raise Unreadable("it holds an NTUPLES table, which is not supported")
    if max(block.number("BLOCKS", 0) for block in blocks) > len(blocks):
        raise Unreadable("it holds fewer blocks than BLOCKS states")
    tables = [block for block in blocks if block.labels.keys() & TABLES]
    spectra = [block for block in tables if not NOT_OPTICAL.search(block.word("DATATYPE"))]
    if not spectra:
        raise Unreadable("it holds no optical spectrum as XYDATA or XYPOINTS")
    if sum(point_count(block.number("NPOINTS")) for block in spectra) > MAX_VALUES:
        raise Unreadable(f"it is over the limit of {MAX_VALUES:,} values")
    others = sum(block.word("DATATYPE") != "LINK" for block in blocks) - len(spectra)
    notes = [f"blocks that hold no optical spectrum were left out: {others}"] if others > 0 else []
    return stacked([_spectrum(block, notes) for block in spectra])


def _blocks(lines: Iterable[str]) -> list[Block]:
    blocks: list[Block] = []
    unfinished: list[Block] = []
    label = ""
    for number, raw in enumerate(lines, 1):
        line = raw.partition("$$")[0].strip()
        if not line.startswith("##"):
            if line and label in TABLES:
                unfinished[-1].table.append((number, line))
            continue
        written, _, value = line[2:].partition("=")
        if not written:  # `##=` starts a comment, even within a table
            continue
        label = re.sub(r"[\s/_-]", "", written).upper()
        if label == "END":
            del unfinished[-1:]
            continue
        if not unfinished or (label == "TITLE" and label in unfinished[-1].labels):
            blocks.append(Block())
            unfinished.append(blocks[-1])
        if label in TABLES and unfinished[-1].labels.keys() & TABLES:
            raise Unreadable(f"line {number} starts a second table in one block")
        unfinished[-1].labels[label] = value.strip()
    if not blocks or any(block.table or block.word("DATATYPE") == "LINK" for block in unfinished):
        raise Unreadable("##END= is missing, so it may be cut short")
    if unfinished and "TITLE" in unfinished[-1].labels:
        raise Unreadable("it ends within a header, so it is cut short")
    return blocks


def _spectrum(block: Block, notes: list[str]) -> Scans:
    points = int(block.number("NPOINTS"))
    lines = block.table
    commas = any("," in block.word(label) for label in ("FIRSTX", "LASTX", "FIRSTY", "DELTAX", "YFACTOR"))
    if commas and not any("." in text for _, text in lines):  # written with decimal commas
        lines = [(number, re.sub(r"(?<=\d),(?=\d)", ".", text)) for number, text in lines]
    form = (block.word("XYDATA") or block.word("XYPOINTS")).replace(" ", "")
    if form == "(X++(Y..Y))":
        axis, stored = _read_xydata(block, lines, points)
    elif form in ("(XY..XY)", "(XY)"):
        axis, stored = _read_xypoints(block, lines, points)
    else:
        raise Unreadable(f"its table has the form {form[:30]!r}, which is not supported")
    factor = block.number("YFACTOR", 1)
    if not factor:
        raise Unreadable("YFACTOR is zero")
    values = stored * factor
    if block.word("FIRSTY") not in ("", "?"):
        slack = Y_SLACK * np.abs(values[np.isfinite(values)]).max(initial=0) + _rounding(block.word("FIRSTY"))
        slack += abs(factor) if factor != 1 and not (stored % 1 > 0).any() else 0
        if abs(values[0] - (stated := block.number("FIRSTY"))) > slack:
            raise Unreadable(f"its first value is {values[0]:g}, where FIRSTY states {stated:g}")
    unit = next((unit for unit, words in UNITS.items() if re.search(words, block.word("XUNITS"))), None)
    signal = next((name for name, words in SIGNALS.items() if re.search(words, block.word("YUNITS"))), None)
    spectrum = Scans(FORMAT, axis, values[None], unit=unit, signal=signal, notes=notes)
    return replace(spectrum, names=[block.labels.get("TITLE", "")], times=[_time(block)])


def _read_xydata(block: Block, lines: list[Line], points: int) -> tuple[Floats, Floats]:
    values, marks = ordinates(lines, points)
    if len(values) != points:
        raise Unreadable(f"it holds {len(values)} points, where NPOINTS states {points}")
    axis = np.linspace(block.number("FIRSTX"), block.number("LASTX"), points)
    factor = block.number("XFACTOR", 1)
    written = np.array([float(mark.x) for mark in marks]) * factor
    step = abs(axis[1] - axis[0])
    rounding = np.array([_rounding(mark.x) for mark in marks]) * abs(factor)
    off = np.abs(written - axis[[mark.point for mark in marks]]) - rounding
    if [mark.point for mark in marks] == list(range(points)) and off.max() > step / 10:
        return _checked_ends(block, written), np.array(values)  # an x for each y, and unevenly spaced
    if not (off <= X_SLACK * step).all():
        raise Unreadable(f"the x on line {marks[off.argmax()].line} does not fit FIRSTX, LASTX and NPOINTS")
    return axis, np.array(values)


def _read_xypoints(block: Block, lines: list[Line], points: int) -> tuple[Floats, Floats]:
    pairs = np.array(plain(lines))
    if pairs.size != 2 * points:
        raise Unreadable(f"it holds {pairs.size / 2:g} points, where NPOINTS states {points}")
    return _checked_ends(block, pairs[::2] * block.number("XFACTOR", 1)), pairs[1::2]


def _checked_ends(block: Block, axis: Floats) -> Floats:
    for label, end, beside in (("FIRSTX", axis[0], axis[1]), ("LASTX", axis[-1], axis[-2])):
        stated = block.number(label, end)
        if abs(end - stated) > abs(end - beside) / 2 + _rounding(block.word(label)):
            raise Unreadable(f"its axis ends at {end:g}, where {label} states {stated:g}")
    return axis


def _rounding(number: str) -> float:
    """The value of one unit in a written number's last digit."""
    parts = re.fullmatch(r"[+-]?\d*+[.,]?(\d*+)(?:[Ee]([+-]?\d{1,3}))?", number)
    return float(f"1e{int(parts[2] or 0) - len(parts[1])}") if parts else 0.0


def _time(block: Block) -> str:
    """The block's time as ISO text. Empty unless the year comes first, as the standard says."""
    written = block.word("LONGDATE") or block.word("DATE")
    date = re.match(r"(\d{4}|\d\d)[/-] ?(\d\d?)[/-] ?(\d\d?)(?!\d)", written)
    if not date:
        return ""
    year, month, day = map(int, date.groups())
    if year < 100:
        year += 1900 if year >= 70 else 2000
    clock = re.search(r"(\d\d?):(\d\d)(?:[:.](\d\d))?[.\d]* *([AP]M)?", f"{written} {block.word('TIME')}")
    if not clock:
        return iso_time((year, month, day))
    hour = int(clock[1]) % 12 + (12 if clock[4] == "PM" else 0) if clock[4] else int(clock[1])
    time = iso_time((year, month, day), (hour, int(clock[2]), int(clock[3] or 0)))
    zone = re.search(r":\d\d[.\d]* *([+-][01]\d):?([0-5]\d)$", written)
    return f"{time}{zone[1]}:{zone[2]}" if time and zone else time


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
