"""What the readers share: the `Scans` that they return, and reading binary fields within a file's bounds."""

import struct
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from datetime import datetime, tzinfo
from typing import Any

import numpy as np

from milkwatch_edge.arrays import Floats
from milkwatch_edge.axis import AxisUnit, Signal, alignment, checked

MAX_POINTS = 2_000_000


@dataclass(frozen=True)
class Scans:
    """The spectra of one file. `values` is [spectra, points] on `axis`, in the file's own order.

    `names` and `times` (ISO text) have one entry for each spectrum, or none where the file gives none.
    `notes` say what the reader chose, such as which block.
    """

    format: str
    axis: Floats
    values: Floats
    _: KW_ONLY
    unit: AxisUnit | None = None
    signal: Signal | None = None
    names: Sequence[str] = ()
    times: Sequence[str] = ()
    notes: Sequence[str] = ()


class Unreadable(Exception):
    """Why a file in a known format cannot be trusted. `read_scans` adds its name and the remedy."""


def span(content: bytes, start: int, size: int) -> bytes:
    if start < 0 or size < 0 or start + size > len(content):
        raise Unreadable("it holds less than its header promises, so it is cut short or damaged")
    return content[start : start + size]


def unpack(layout: str, content: bytes, start: int = 0) -> tuple[Any, ...]:
    """Little-endian fields, in the notation of `struct`."""
    return struct.unpack(f"<{layout}", span(content, start, struct.calcsize(f"<{layout}")))


def numbers(content: bytes, start: int, count: int, dtype: str = "<f4") -> Floats:
    return np.frombuffer(span(content, start, count * np.dtype(dtype).itemsize), dtype).astype(np.float64)


def text(field: bytes) -> str:
    """A zero-terminated string, as Windows programs write it."""
    return field.partition(b"\0")[0].decode("cp1252", "replace").strip()


def point_count(stated: float) -> int:
    if not 2 <= stated <= MAX_POINTS or stated != int(stated):
        raise Unreadable(f"it states {stated:g} points, where a spectrum has 2 to {MAX_POINTS:,}")
    return int(stated)


def iso_time(date: Sequence[int], clock: Sequence[int] = (), zone: tzinfo | None = None) -> str:
    """(year, month, day) and perhaps (hour, minute, second) as ISO text. Empty if there is no such time."""
    try:
        moment = datetime(*date, *clock, tzinfo=zone)  # type: ignore[arg-type, misc]
    except ValueError:
        return ""
    if not 1950 <= moment.year < 2200:
        return ""
    return moment.isoformat() if clock else moment.date().isoformat()


def all_or_none(entries: list[str]) -> list[str]:
    """Names or times, unless some spectrum lacks one."""
    return entries if all(entries) else []


def stacked(parts: Sequence[Scans]) -> Scans:
    """Single spectra as one `Scans`. If their axes differ, all are aligned to the coarsest, over the common range."""
    if not parts:
        raise Unreadable("it holds no spectrum")
    for kinds in ({part.unit for part in parts}, {part.signal for part in parts}):
        if len(kinds) > 1:
            raise Unreadable(f"its spectra mix {' and '.join(sorted(k or 'another unit' for k in kinds))}")
    axis = parts[0].axis
    rows = [part.values for part in parts]
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    if not all(np.array_equal(part.axis, axis) for part in parts):
        axes = [checked(part.axis) for part in parts]
        low = max(own.min() for own in axes)
        high = min(own.max() for own in axes)
        axis = min((own[(own >= low) & (own <= high)] for own in axes), key=len)
        if axis.size < 2:
            raise Unreadable("its spectra have no range in common")
        rows = [alignment(part.axis, axis)(part.values) for part in parts]
        common = f"{low:g} to {high:g}"
        notes.append(f"the spectra have differing axes and were put on their common range, {common}")
    names = all_or_none(["".join(part.names) for part in parts])
    times = all_or_none(["".join(part.times) for part in parts])
    return replace(parts[0], axis=axis, values=np.vstack(rows), names=names, times=times, notes=notes)
