"""Thermo Galactic SPC, in the new (0x4B) and old (0x4D) layouts of Galactic's Universal Data Format.

A main header is followed by an optional x array and by subfiles, each a 32-byte header and one spectrum.
Values are float32, or fixed-point fractions that are scaled by a power of two.
"""

from dataclasses import replace

import numpy as np

from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import AxisUnit, Signal
from milkwatch_edge.formats.instruments import scans
from milkwatch_edge.formats.instruments.scans import Scans, Unreadable, numbers, span, unpack

FORMAT = "Thermo SPC"
NEW = b"K"
BIG_ENDIAN = b"L"
OLD = b"M"
SHORT = 0x01  # these four are bits of the first byte
MULTI = 0x04
OWN_AXES = 0x40
EXPLICIT_X = 0x80
FLOAT = -128  # in place of an exponent
NEW_HEADER = 512
OLD_HEADER = 224
SUBHEADER = 32
UNITS: dict[int, AxisUnit] = {1: "cm-1", 2: "um", 3: "nm"}
SIGNALS: dict[int, Signal] = {2: "absorbance", 10: "absorbance", 128: "transmittance", 129: "reflectance"}
INTERFEROGRAM = 1
OTHER_FORMATS = (b"PK\3\4", b"PK\5\6", b"BM", b"MM\0")  # zip, bitmap and TIFF


def recognises(content: bytes, name: str) -> bool:
    """Whether it is an SPC file. Its only signature is one letter, so its header must have zero bytes too."""
    if content[1:2] not in (NEW, BIG_ENDIAN, OLD) or content.startswith(OTHER_FORMATS):
        return False
    return bytes(2 if name.lower().endswith(".spc") else 16) in content[:NEW_HEADER]


def read(content: bytes) -> Scans:
    if content[1:2] == BIG_ENDIAN:
        raise Unreadable("it is in the big-endian variant, which is not supported")
    return _read_new_layout(content) if content[1:2] == NEW else _read_old_layout(content)


def _read_new_layout(content: bytes) -> Scans:
    flags, exponent, points, first, last, count, x_code, y_code, date = unpack("B2xbIddIBB2xI", content)
    (log,) = unpack("I", content, 248)
    body = span(content, 0, log or len(content))
    count = count if flags & MULTI else 1
    if not 0 < count <= len(body) // SUBHEADER:
        raise Unreadable(f"it cannot hold the {count} spectra that its header states")
    if flags & OWN_AXES:
        found = _read_own_axes(body, flags=flags, exponent=exponent, count=count, directory=points)
    else:
        points = scans.point_count(points)
        axis = numbers(body, NEW_HEADER, points) if flags & EXPLICIT_X else np.linspace(first, last, points)
        at = NEW_HEADER + 4 * points if flags & EXPLICIT_X else NEW_HEADER
        rows = []
        for _ in range(count):
            row, at = _subfile(body, at, points=points, flags=flags, exponent=exponent)
            rows.append(row)
        if body[at:].strip(b"\0\x1a"):
            raise Unreadable(f"it holds more than the {count} x {points} values that its header states")
        found = Scans(FORMAT, axis, np.array(rows))
    time = scans.iso_time((date >> 20, date >> 16 & 15, date >> 11 & 31), (date >> 6 & 31, date & 63))
    return _with_labels(found, x_code, y_code, time)


def _read_own_axes(body: bytes, *, flags: int, exponent: int, count: int, directory: int) -> Scans:
    """Each subfile has its own x array. With a directory, subfiles may lie in any order."""
    parts = []
    at = NEW_HEADER
    room = len(body)
    for index in range(count):
        if directory and flags & MULTI:
            (at,) = unpack("I", body, directory + 12 * index)
        points = scans.point_count(*unpack("I", body, at + 16))
        axis = numbers(body, at + SUBHEADER, points)
        row, end = _subfile(body, at, points=points, flags=flags, exponent=exponent)
        parts.append(Scans(FORMAT, axis, row[None]))
        room -= end - at
        at = end
        if room < 0:
            raise Unreadable("its directory lists more spectra than it holds")
    return scans.stacked(parts)


def _read_old_layout(content: bytes) -> Scans:
    flags, exponent, points, first, last, x_code, y_code, year, *rest = unpack("BxhfffBBH4B", content)
    if flags & (OWN_AXES | EXPLICIT_X) or abs(exponent) > 127:
        raise Unreadable("its header asks for what the old layout does not have")
    points = scans.point_count(points)
    size = SUBHEADER + points * (2 if flags & SHORT else 4)
    # The old header does not count its subfiles, and a single spectrum may be followed by a maker's notes.
    count, over = divmod(len(content) - OLD_HEADER, size) if flags & MULTI else (1, 0)
    if over or count < 1:
        raise Unreadable("it ends within a spectrum, so it is cut short or damaged")
    starts = range(OLD_HEADER, OLD_HEADER + count * size, size)
    rows = [_subfile(content, at, points=points, flags=flags, exponent=exponent)[0] for at in starts]
    found = Scans(FORMAT, np.linspace(first, last, points), np.array(rows))
    return _with_labels(found, x_code, y_code, scans.iso_time((year & 0xFFF, *rest[:2]), rest[2:]))


def _subfile(content: bytes, at: int, *, points: int, flags: int, exponent: int) -> tuple[Floats, int]:
    """The values of the subfile that starts at byte `at`, and the byte where it ends."""
    (own_exponent,) = unpack("xb", content, at)
    if exponent != FLOAT and flags & MULTI:  # a subfile's own exponent counts only where there are several
        exponent = own_exponent
    elif exponent != FLOAT and own_exponent == FLOAT:
        raise Unreadable("its headers disagree on whether the values are integers")
    at += SUBHEADER + 4 * points if flags & OWN_AXES else SUBHEADER
    if exponent == FLOAT:
        return numbers(content, at, points), at + 4 * points
    if flags & SHORT:
        return numbers(content, at, points, "<i2") * 2.0 ** (exponent - 16), at + 2 * points
    if content[1:2] == OLD:  # the high half of each integer comes first
        high, low = numbers(content, at, 2 * points, "<i2").reshape(-1, 2).T
        whole = high * 65536 + low % 65536
    else:
        whole = numbers(content, at, points, "<i4")
    return whole * 2.0 ** (exponent - 32), at + 4 * points


def _with_labels(found: Scans, x_code: int, y_code: int, time: str) -> Scans:
    if y_code == INTERFEROGRAM:
        raise Unreadable("it holds an interferogram, not a spectrum")
    times = [time] if time and len(found.values) == 1 else []  # the file's one time is not each subfile's
    return replace(found, unit=UNITS.get(x_code), signal=SIGNALS.get(y_code), times=times)
