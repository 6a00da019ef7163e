"""The line's present value, for SCADA tags. It lives in memory only: after a restart there is no present yet."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import orjson

from milkwatch_edge.config import InstrumentConfig
from milkwatch_edge.result import Result
from milkwatch_edge.state import shows_product
from milkwatch_edge.times import format_time
from milkwatch_edge.verdict import Quality

EXPIRY_SECONDS = 10
FLAGGED_RUN = 3


class Smoothed(NamedTuple):
    """An exponential average of `readings` good readings of one product by one model, and their latest class.

    The times of the latest good, usable and any reading are monotonic. `flagged` counts those since a good one.
    """

    product: str | None = None
    model: str | None = None
    values: Mapping[str, float] = {}
    labels: Mapping[str, str | None] = {}
    readings: int = 0
    time: float | None = None
    good_at: float = -math.inf
    usable_at: float = -math.inf
    heard_at: float = -math.inf
    flagged: int = 0
    reasons: tuple[str, ...] = ()


def smoothed(before: Smoothed, result: Result, waited: bool, now: float) -> Smoothed:
    """With one more reading. Only a good one, of the present, from a live instrument, moves the values."""
    reading, verdict, config = result.reading, result.verdict, result.instrument.config
    if reading.product_name != before.product and shows_product(verdict):
        before = Smoothed(reading.product_name)
    elif now - before.usable_at > config.silent_seconds:
        before = Smoothed(before.product, time=before.time)
    time = result.received if reading.time is None else reading.time
    late = waited or abs(result.received - time) > config.silent_seconds
    reasons = ("late",) if late else verdict.reasons + ("frozen",) * ("frozen" in result.alarms)
    if reasons or not reading.product:
        usable_at = before.usable_at if late or verdict.quality == "bad" else now
        return before._replace(usable_at=usable_at, heard_at=now, flagged=before.flagged + 1, reasons=reasons)
    model, found = reading.product.model, verdict.classification
    count = before.readings + 1 if model.id == before.model else 1
    keep = math.exp((before.good_at - now) / config.smoothing_seconds) if config.smoothing_seconds else 0.0
    keep = min(keep, 1 - 1 / count)  # the first readings count alike
    values = {name: v + keep * (before.values.get(name, v) - v) for name, v in verdict.values.items()}
    labels = {model.card.classes.name: found.label} if model.card.classes and found else {}
    return Smoothed(before.product, model.id, values, labels, count, time, now, now, now)


class Current(NamedTuple):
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
        values = {f"value_{name}" if name in header else name: value for name, value in self.values.items()}
        return orjson.dumps(values | header)


def current(
    average: Smoothed, mode: str, config: InstrumentConfig, names: tuple[str, ...], now: float
) -> Current:
    if mode != "production" or not average.readings or now - average.usable_at > config.silent_seconds:
        why = average.reasons if now - average.heard_at <= config.silent_seconds else ("silent",)
        return Current("bad", why if mode == "production" else (mode,), dict.fromkeys(names), average.time)
    doubted = average.flagged >= FLAGGED_RUN or now - average.good_at > config.silent_seconds
    values = {name: average.values.get(name, average.labels.get(name)) for name in names}
    return Current("uncertain" if doubted else "good", average.reasons * doubted, values, average.time)
