"""Bruker OPUS (.0, .1, ...).

A directory gives the type, size and place of each block. A block of values has a block of parameters, of the same
type but for one bit, that states its axis, scale, least and greatest value.
"""

import re
from dataclasses import replace
from datetime import timedelta, timezone
from typing import NamedTuple

import numpy as np

from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import AxisUnit, Signal
from milkwatch_edge.formats.instruments import scans
from milkwatch_edge.formats.instruments.scans import Scans, Unreadable, numbers, span, text, unpack

FORMAT = "Bruker OPUS"
MAGIC = b"\n\n\xfe\xfe"
MAX_BLOCKS = 10_000
TYPE_BITS = 0x3FFFFF
PARAMETER_BITS = 0x3F0
VALUE_PARAMETERS = 0x10
SAMPLE_PARAMETERS = 0xA0
PLAIN = 0
SERIES = 2
COMPACT = 4
REFERENCE = IMAGINARY = 2
UNITS: dict[str, AxisUnit] = {"WN": "cm-1", "MI": "um", "NM": "nm"}
KINDS: dict[int, tuple[str, Signal | None]] = {  # in order of preference
    4: ("absorbance", "absorbance"),
    15: ("log reflectance", "absorbance"),
    16: ("ATR", "absorbance"),
    5: ("transmittance", "transmittance"),
    12: ("reflectance", "reflectance"),
    19: ("calculated absorbance", "absorbance"),
    18: ("calculated transmittance", "transmittance"),
    6: ("Kubelka-Munk", None),
    17: ("photoacoustic", None),
    10: ("Raman", None),
    11: ("emission", None),
    1: ("single-channel sample", None),
}


class Block(NamedTuple):
    start: int
    size: int
    type: int

    @property
    def kind(self) -> int:
        return self.type >> 10 & 127

    @property
    def derivative(self) -> int:
        return self.type >> 17 & 3

    @property
    def layout(self) -> int:
        return self.type >> 19

    @property
    def is_spectrum(self) -> bool:
        """Whether the block is a sample's spectrum. A report on one has the same kind, and another layout."""
        wanted = self.kind in KINDS and self.layout in (PLAIN, SERIES, COMPACT)
        background = self.type >> 2 & 3 == REFERENCE
        return wanted and not (self.type & PARAMETER_BITS or background or self.type & 3 == IMAGINARY)


class Parameters:
    """A run of records: a three-letter key, a type, a size in 16-bit words and a value."""

    def __init__(self, content: bytes, block: Block) -> None:
        self.numbers: dict[str, float] = {}
        self.words: dict[str, str] = {}
        records = span(content, block.start, block.size)
        at = 0
        while at < len(records) and records[at : at + 3] != b"END":
            key, form, size = unpack("4sHH", records, at)
            value = span(records, at + 8, 2 * size)
            if form < 2:
                (self.numbers[text(key)],) = unpack("d" if form else "i", value)
            else:
                self.words[text(key)] = text(value)
            at += 8 + 2 * size

    def __getitem__(self, key: str) -> float:
        if key not in self.numbers:
            raise Unreadable(f"the spectrum's parameter {key} is missing")
        return self.numbers[key]


def recognises(content: bytes, name: str) -> bool:
    return content.startswith(MAGIC)


def read(content: bytes) -> Scans:
    blocks = _directory(content)
    spectra = [block for block in blocks if block.is_spectrum]
    if not spectra:
        raise Unreadable("it holds no spectrum of a sample, only a background, an interferogram or a report")
    # OPUS appends a reprocessed spectrum and keeps the original, so the last of a kind is the current one.
    order = list(KINDS)
    chosen = min(spectra, key=lambda b: (b.derivative, order.index(b.kind), b.layout != SERIES, -b.start))
    values, stated = _values(content, chosen, blocks)
    x_unit = stated.words.get("DXU", "")
    if x_unit and x_unit not in UNITS:
        raise Unreadable(f"its axis is in {x_unit!r}, not in wavenumbers or wavelengths")
    label, signal = KINDS[chosen.kind]
    if chosen.derivative:
        label = f"derivative of the {label}"
        signal = None
    versions = sum(block.type == chosen.type for block in spectra)
    note = f"read the {label} block" + (f", the last of {versions}" if versions > 1 else "")
    axis = np.linspace(stated["FXV"], stated["LXV"], values.shape[1])
    found = Scans(FORMAT, axis, values, unit=UNITS.get(x_unit), signal=signal, notes=[note])
    if len(values) > 1:
        return found
    origins = [Parameters(content, block) for block in blocks if block.type == SAMPLE_PARAMETERS]
    names = scans.all_or_none([origin.words.get("SNM", "") for origin in origins[-1:]])
    times = scans.all_or_none([_time(stated.words.get("DAT", ""), stated.words.get("TIM", ""))])
    return replace(found, names=names, times=times)


def _directory(content: bytes) -> list[Block]:
    """The blocks in the order in which they lie in the file."""
    at, room, used = unpack("3I", content, 12)
    if not used <= room <= MAX_BLOCKS:
        raise Unreadable("its directory is damaged")
    blocks = []
    for entry in range(room):
        type_, words, start = unpack("3I", content, at + 12 * entry)
        if not start:
            break
        blocks.append(Block(start, 4 * words, type_ & TYPE_BITS))
    if len(blocks) < used or sum(block.size for block in blocks) > 2 * len(content):
        raise Unreadable("it holds less than its directory lists, so it is cut short or damaged")
    return sorted(blocks)


def _values(content: bytes, block: Block, blocks: list[Block]) -> tuple[Floats, Parameters]:
    """The block's spectra and parameters. Only their extremes tell which of several sets belongs to it."""
    stored = span(content, block.start, block.size)
    for partner in reversed([other for other in blocks if other.type == block.type | VALUE_PARAMETERS]):
        stated = Parameters(content, partner)
        points = scans.point_count(stated["NPT"])
        dtype = {1.0: "<f4", 2.0: "<i4"}.get(stated.numbers.get("DPF", 1))
        if dtype is None:
            raise Unreadable("its values are in an unknown number format")
        if block.layout == SERIES:
            return _series(stored, points, dtype, stated["CSF"]), stated
        if 4 * points <= len(stored):
            start = len(stored) - 4 * points if block.layout == COMPACT else 0
            values = numbers(stored, start, points, dtype) * stated["CSF"]
            extremes = np.array([values.min(), values.max()])
            slack = 1e-4 * np.abs(extremes).max()
            if np.isfinite(slack) and (np.abs(extremes - [stated["MNY"], stated["MXY"]]) <= slack).all():
                return values[None], stated
    raise Unreadable("its spectrum does not have the points, least and greatest value that its header states")


def _series(stored: bytes, points: int, dtype: str, scale: float) -> Floats:
    """Each spectrum of a series is followed by a record of its own, with its points and scale."""
    count, first, size, record = unpack("4x4I", stored)
    if size < 4 * points or not count:
        raise Unreadable("its series does not have the points that its header states")
    rows = []
    for at in range(first, len(stored), size + record)[:count]:  # OPUS counts scans that it did not keep
        own_points, own_scale = unpack("12xi88xd", span(stored, at + size, record))
        if own_points != points or {scale, own_scale} != {1}:
            raise Unreadable("its series is scaled or varies in length, which is not supported")
        rows.append(numbers(stored, at, points, dtype))
    if not rows:
        raise Unreadable("its series is empty")
    return np.array(rows)


def _time(date: str, clock: str) -> str:
    """ISO text from a date such as `30/10/2014` or `2014/10/30`, and a clock such as `17:47:44.618 (GMT-5)`."""
    day = re.fullmatch(r"(\d{1,4})/(\d\d?)/(\d{1,4})", date)
    time = re.match(r"(\d\d?):(\d\d):(\d\d)[.\d]*(?: *\((?:GMT|UTC)([+-])(1?\d|0\d)(?::(\d\d))?\))?", clock)
    if not day or not time:
        return ""
    ymd = day.groups() if len(day[1]) == 4 else day.groups()[::-1]
    zone = None
    if time[4]:
        zone = timezone(int(f"{time[4]}1") * timedelta(hours=int(time[5]), minutes=int(time[6] or 0)))
    return scans.iso_time([*map(int, ymd)], [*map(int, time.groups()[:3])], zone)
