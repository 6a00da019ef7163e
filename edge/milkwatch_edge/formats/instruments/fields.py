"""The fields of an instrument's file, taken only from bytes that are really there."""

import struct
from datetime import datetime, tzinfo
from typing import Any

import numpy as np

from milkwatch_edge.arrays import Floats

MAX_POINTS = 2_000_000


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


def iso_time(*parts: int, zone: tzinfo | None = None) -> str:
    """Year, month, day and perhaps hour, minute, second as ISO text. Empty if there is no such time."""
    year, month, day, hour, minute, second = (*parts, 0, 0, 0)[:6]
    try:
        moment = datetime(year, month, day, hour, minute, second, tzinfo=zone)
    except ValueError:
        return ""
    if not 1950 <= year < 2200:
        return ""
    return moment.isoformat() if len(parts) > 3 else moment.date().isoformat()


def all_or_none(entries: list[str]) -> list[str]:
    """Names or times, unless some spectrum lacks one."""
    return entries if all(entries) else []
