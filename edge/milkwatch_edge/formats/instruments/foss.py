"""FOSS NIRSystems and WinISI: spectra (.NIR), or spectra with lab values (.CAL).

After 896 bytes of headers, each sample has a 256-byte header, its float32 values padded to a multiple of 32,
and room for 32 lab values. An index of 16 bytes a sample ends the file. Deleted samples stay, with a mark.
"""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from milkwatch_edge.arrays import Floats
from milkwatch_edge.formats.instruments import scans
from milkwatch_edge.formats.instruments.scans import Scans, Unreadable, numbers, span, text, unpack

FORMAT = "FOSS NIR"
HEADERS = 896  # these four are sizes in bytes
SAMPLE_HEADER = 256
LAB_VALUES = 128
INDEX_ENTRY = 16
MAX_SEGMENTS = 7
EVEN_SPACING = 1


def recognises(content: bytes, name: str) -> bool:
    """Whether it is a FOSS file. They have no magic number, so the suffix or the exact size must fit."""
    if content[:2] not in (b"\1\0", b"\2\0"):
        return False
    if name.lower().endswith((".nir", ".cal")):
        return True
    if len(content) <= HEADERS:
        return False
    kept, deleted, points = unpack("3H", content, 2)
    return bool(len(content) == HEADERS + (kept + deleted) * (_record_size(points) + INDEX_ENTRY))


def read(content: bytes) -> Scans:
    kept, deleted, points, constituents = unpack("4H", content, 2)
    axis = _axis(content, points)
    size = _record_size(points)
    if len(content) >= HEADERS + (kept + deleted) * (size + INDEX_ENTRY) + size:
        raise Unreadable(f"it is longer than the {kept + deleted} samples that its header states")
    notes = [f"samples marked as deleted were left out: {deleted}"] if deleted else []
    if constituents:
        notes.append("the lab values in the file were not read; give them with --reference")
    blank = Scans(FORMAT, axis, np.empty(0), unit="nm", signal="absorbance", notes=notes)
    parts = []
    for index in range(kept + deleted):
        record = span(content, HEADERS + index * size, size)
        name, is_deleted, day, seconds = unpack("13s2x?H196xI", record)
        if not is_deleted:
            values = numbers(record, SAMPLE_HEADER, points)[None]
            parts.append(replace(blank, values=values, names=[text(name)], times=[_time(day, seconds)]))
    if len(parts) != kept:
        raise Unreadable(f"its header states {kept} samples, but it holds {len(parts)}")
    return scans.stacked(parts)


def _record_size(points: int) -> int:
    return SAMPLE_HEADER + 128 * -(-points // 32) + LAB_VALUES


def _axis(content: bytes, points: int) -> Floats:
    """One evenly spaced segment for each detector."""
    segments, *counts, spacing = unpack("22H", content, 160)
    if spacing != EVEN_SPACING:
        raise Unreadable(
            "it comes from a filter instrument, or another whose wavelengths are not evenly spaced"
        )
    if not 1 <= segments <= MAX_SEGMENTS or sum(counts[:segments]) != points or 0 in counts[:segments]:
        raise Unreadable(f"its wavelength segments do not add up to its {points} points")
    firsts, steps, lasts = numbers(content, 204, 3 * MAX_SEGMENTS).reshape(3, -1)[:, :segments]
    pieces = []
    for first, step, last, count in zip(firsts, steps, lasts, counts, strict=False):
        pieces.append(first + step * np.arange(count))
        if not abs(pieces[-1][-1] - last) <= abs(step) / 2:
            raise Unreadable(f"a segment ends at {pieces[-1][-1]:g} nm, where its header states {last:g}")
    return np.concatenate(pieces)


def _time(day: int, seconds: int) -> str:
    """A sample's time. Older files have only the day, packed as in MS-DOS. Unix time counts only if it fits the day."""
    date = scans.iso_time((1980 + (day >> 9), day >> 5 & 15, day & 31))
    moment = datetime.fromtimestamp(seconds, UTC)
    if date and abs((moment.date() - datetime.fromisoformat(date).date()).days) <= 1:
        return moment.isoformat()
    return date
