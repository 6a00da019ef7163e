"""Thermo Galactic SPC, in the new (0x4B) and old (0x4D) layouts of Galactic's Universal Data Format.

A main header is followed by an optional x array and by subfiles, each a 32-byte header and one spectrum.
Values are float32, or fixed-point fractions that are scaled by a power of two.
"""

from dataclasses import replace

import numpy as np

from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import AxisUnit, Signal
from milkwatch_edge.formats.instruments.scans import (
    Scans,
    Unreadable,
    iso_time,
    numbers,
    point_count,
    span,
    stacked,
    unpack,
)

FORMAT = "Thermo SPC"
NEW, BIG_ENDIAN, OLD = b"K", b"L", b"M"
SHORT, MULTI, OWN_AXES, EXPLICIT_X = 0x01, 0x04, 0x40, 0x80  # bits of the first byte
FLOAT = -128  # in place of an exponent
NEW_HEADER, OLD_HEADER, SUBHEADER = 512, 224, 32
UNITS: dict[int, AxisUnit] = {1: "cm-1", 2: "um", 3: "nm"}
SIGNALS: dict[int, Signal] = {2: "absorbance", 10: "absorbance", 128: "transmittance", 129: "reflectance"}
INTERFEROGRAM = 1


def recognises(content: bytes, name: str) -> bool:
    """The version is a single letter, which text and zip archives may have in the same place."""
    if content[1:2] not in (NEW, BIG_ENDIAN, OLD) or content.startswith(
        (b"PK\3\4", b"PK\5\6", b"BM", b"MM\0")
    ):
        return False
    return bytes(2 if name.lower().endswith(".spc") else 16) in content[:NEW_HEADER]


def read(content: bytes) -> Scans:
    if content[1:2] == BIG_ENDIAN:
        raise Unreadable("it is in the big-endian variant, which is not supported")
    return _new(content) if content[1:2] == NEW else _old(content)


def _new(content: bytes) -> Scans:
    flags, exponent, points, first, last, count, x_code, y_code, date = unpack("B2xbIddIBB2xI", content)
    (log,) = unpack("I", content, 248)
    body = span(content, 0, log or len(content))
    count = count if flags & MULTI else 1
    if not 0 < count <= len(body) // SUBHEADER:
        raise Unreadable(f"it cannot hold the {count} spectra that its header states")
    if flags & OWN_AXES:
        scans = _own_axes(body, flags, exponent, count, directory=points)
    else:
        points, at = point_count(points), NEW_HEADER
        if flags & EXPLICIT_X:
            axis, at = numbers(body, at, points), at + 4 * points
        else:
            axis = np.linspace(first, last, points)
        rows = []
        for _ in range(count):
            row, at = _values(body, at + SUBHEADER, points, flags, _exponent(body, at, flags, exponent))
            rows.append(row)
        if body[at:].strip(b"\0\x1a"):
            raise Unreadable(f"it holds more than the {count} x {points} values that its header states")
        scans = Scans(FORMAT, axis, np.array(rows))
    time = iso_time(date >> 20, date >> 16 & 15, date >> 11 & 31, date >> 6 & 31, date & 63)
    return _described(scans, x_code, y_code, time)


def _own_axes(body: bytes, flags: int, exponent: int, count: int, directory: int) -> Scans:
    """Each subfile has its own x array. With a directory, subfiles may lie in any order."""
    parts, at, room = [], NEW_HEADER, len(body)
    for index in range(count):
        if directory and flags & MULTI:
            (at,) = unpack("I", body, directory + 12 * index)
        points = point_count(*unpack("I", body, at + 16))
        axis = numbers(body, at + SUBHEADER, points)
        row, end = _values(
            body, at + SUBHEADER + 4 * points, points, flags, _exponent(body, at, flags, exponent)
        )
        parts.append(Scans(FORMAT, axis, row[None]))
        at, room = end, room - (end - at)
        if room < 0:
            raise Unreadable("its directory lists more spectra than it holds")
    return stacked(parts)


def _old(content: bytes) -> Scans:
    flags, exponent, points, first, last, x_code, y_code, year, *rest = unpack("BxhfffBBH4B", content)
    if flags & (OWN_AXES | EXPLICIT_X) or abs(exponent) > 127:
        raise Unreadable("its header asks for what the old layout does not have")
    points = point_count(points)
    size = SUBHEADER + points * (2 if flags & SHORT else 4)
    # The old header does not count its subfiles, and a single spectrum may be followed by a maker's notes.
    count, over = divmod(len(content) - OLD_HEADER, size) if flags & MULTI else (1, 0)
    if over or count < 1:
        raise Unreadable("it ends within a spectrum, so it is cut short or damaged")
    rows = [
        _values(content, at + SUBHEADER, points, flags, _exponent(content, at, flags, exponent), old=True)[0]
        for at in range(OLD_HEADER, OLD_HEADER + count * size, size)
    ]
    scans = Scans(FORMAT, np.linspace(first, last, points), np.array(rows))
    return _described(scans, x_code, y_code, iso_time(year & 0xFFF, *rest))


def _exponent(content: bytes, subheader: int, flags: int, main: int) -> int:
    """A subfile's own exponent counts only where there are several."""
    own: int = unpack("xb", content, subheader)[0]
    if main != FLOAT and own == FLOAT and not flags & MULTI:
        raise Unreadable("its headers disagree on whether the values are integers")
    return own if flags & MULTI and main != FLOAT else main


def _values(
    content: bytes, at: int, points: int, flags: int, exponent: int, old: bool = False
) -> tuple[Floats, int]:
    """One spectrum, and the place where it ends."""
    if exponent == FLOAT:
        return numbers(content, at, points), at + 4 * points
    if flags & SHORT:
        return numbers(content, at, points, "<i2") * 2.0 ** (exponent - 16), at + 2 * points
    if old:  # the high half of each integer comes first
        high, low = numbers(content, at, 2 * points, "<i2").reshape(-1, 2).T
        whole = high * 65536 + low % 65536
    else:
        whole = numbers(content, at, points, "<i4")
    return whole * 2.0 ** (exponent - 32), at + 4 * points


def _described(scans: Scans, x_code: int, y_code: int, time: str) -> Scans:
    if y_code == INTERFEROGRAM:
        raise Unreadable("it holds an interferogram, not a spectrum")
    times = [time] if time and len(scans.values) == 1 else []  # the file's one time is not each subfile's
    return replace(scans, unit=UNITS.get(x_code), signal=SIGNALS.get(y_code), times=times)
