"""Thermo Nicolet OMNIC: one spectrum (.SPA) or a group (.SPG).

A directory at byte 304 gives the kind, place and size of each block. A spectrum is a header block and a block of
float32 values; in a group it also has a title block.
"""

from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np

from milkwatch_edge.axis import AxisUnit, Signal
from milkwatch_edge.formats.instruments import scans
from milkwatch_edge.formats.instruments.scans import Scans, Unreadable, numbers, span, text, unpack

FORMAT = "OMNIC"
SPECTRA = b"Spectral Data File"
SERIES = b"Spectral Exte File"
HEADER = 2
VALUES = 3
TITLE = 107
EPOCH = datetime(1899, 12, 31, tzinfo=UTC)
UNITS: dict[int, AxisUnit] = {1: "cm-1", 3: "nm", 4: "um"}
DATA_POINTS = 2  # the x unit of an interferogram
SIGNALS: dict[int, Signal] = {
    11: "reflectance",
    12: "absorbance",  # log(1/R)
    16: "transmittance",
    17: "absorbance",
    21: "reflectance",
}


def recognises(content: bytes, name: str) -> bool:
    return content.startswith((SPECTRA, SERIES)) and b"\0" in content[:32]


def read(content: bytes) -> Scans:
    if content.startswith(SERIES):
        raise Unreadable("it is a series (.SRS), which is not supported")
    title, entries, seconds = unpack("256s8xHI", content, 30)
    blocks: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for entry in range(entries):
        kind, start, size = unpack("BxII", content, 304 + 16 * entry)
        blocks[kind].append((start, size))
    headers = blocks[HEADER]
    values = blocks[VALUES]
    if len(headers) != len(values) or sum(size for _, size in values) > len(content):
        raise Unreadable("its directory does not match its spectra")
    if len(headers) == 1:
        labels = [(title, seconds)]
    elif len(blocks[TITLE]) == len(headers):
        labels = [unpack("256sI", content, start) for start, _ in blocks[TITLE]]
    else:
        labels = [(b"", 0)] * len(headers)
    parts = []
    for (header, _), place, label in zip(headers, values, labels, strict=True):
        parts.append(_spectrum(span(content, header, 24), span(content, *place), *label))
    return scans.stacked(parts)


def _spectrum(header: bytes, block: bytes, title: bytes, seconds: int) -> Scans:
    points, x_code, y_code, first, last = unpack("4xIB3xB3xff", header)
    if x_code == DATA_POINTS:
        raise Unreadable("it holds an interferogram, not a spectrum")
    if len(block) != 4 * scans.point_count(points):
        raise Unreadable(f"its header states {points} points, but it holds {len(block) // 4}")
    moment = EPOCH + timedelta(seconds=seconds)
    times = [moment.isoformat()] if moment.year >= 1950 else []  # an earlier time was never set
    spectrum = Scans(FORMAT, np.linspace(first, last, points), numbers(block, 0, points)[None], times=times)
    return replace(spectrum, unit=UNITS.get(x_code), signal=SIGNALS.get(y_code), names=[text(title)])
