"""The line's present value, for SCADA tags. It lives in memory only: after a restart there is no present yet."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import orjson

from milkwatch_edge.config import InstrumentConfig
from milkwatch_edge.result import Result
from milkwatch_edge.times import format_time
from milkwatch_edge.verdict import Quality

EXPIRY_SECONDS = 10
FLAGGED_RUN = 3


@dataclass(frozen=True, slots=True)
class Smoothed:
    """An exponential average of `count` good readings of one product. `good_at` and `heard_at` are monotonic."""

    product: str | None = None
    values: Mapping[str, float] = field(default_factory=dict)
    label: str | None = None
    count: int = 0
    time: float | None = None
    good_at: float = -math.inf
    heard_at: float = -math.inf
    flagged: int = 0
    reasons: tuple[str, ...] = ()


def smoothed(before: Smoothed, result: Result, waited: bool, now: float) -> Smoothed:
    """With one more reading, unless that is not of the present."""
    reading, verdict, config = result.reading, result.verdict, result.instrument.config
    if reading.product_name != before.product and verdict.quality != "bad":
        before = Smoothed(reading.product_name)
    if waited if reading.time is None else abs(result.received - reading.time) > config.silent_seconds:
        return replace(before, reasons=("late",))
    if verdict.quality != "good":
        heard_at = before.heard_at if verdict.quality == "bad" else now
        return replace(before, heard_at=heard_at, flagged=before.flagged + 1, reasons=verdict.reasons)
    keep = math.exp((before.good_at - now) / config.smoothing_seconds) if config.smoothing_seconds else 0.0
    keep = min(keep, 1 - 1 / (before.count + 1))  # the first readings count alike
    values = {name: v + keep * (before.values.get(name, v) - v) for name, v in verdict.values.items()}
    label = verdict.classification.label if verdict.classification else None
    time = result.received if reading.time is None else reading.time
    return Smoothed(before.product, values, label, before.count + 1, time, now, now)


@dataclass(frozen=True, slots=True)
class Current:
    """`values` has a key for each target and class column, and None for all of them when `quality` is bad."""

    quality: Quality
    reasons: tuple[str, ...]
    values: Mapping[str, float | str | None]
    time: float | None

    def encode(self, heartbeat: int, now: float) -> bytes:
        header = {
            "time": None if self.time is None else format_time(round(self.time, 3)),
            "expires": format_time(round(now + EXPIRY_SECONDS, 3)),
            "heartbeat": heartbeat,
            "quality": self.quality,
            "reasons": ";".join(self.reasons),
        }
        return orjson.dumps({**self.values, **header})


def current(
    average: Smoothed, mode: str, config: InstrumentConfig, names: tuple[str, ...], now: float
) -> Current:
    if mode != "production" or not average.count or now - average.heard_at > config.silent_seconds:
        reasons = (mode,) if mode != "production" else average.reasons or ("silent",)
        return Current("bad", reasons, dict.fromkeys(names), average.time)
    doubted = average.flagged >= FLAGGED_RUN or now - average.good_at > config.silent_seconds
    values = {name: average.values.get(name, average.label) for name in names}
    return Current("uncertain" if doubted else "good", average.reasons * doubted, values, average.time)
