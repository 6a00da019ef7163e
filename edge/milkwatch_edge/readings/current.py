"""The line's present value, for SCADA tags. It lives in memory only: after a restart there is no present yet."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import orjson

from milkwatch_edge.formats.times import format_time
from milkwatch_edge.model.verdict import Quality, Verdict
from milkwatch_edge.readings.plant import Instrument
from milkwatch_edge.readings.result import Result
from milkwatch_edge.readings.state import State, shows_product

EXPIRY_SECONDS = 10
FLAGGED_RUN = 3
# These alarms are about the milk and the network. Any other casts doubt on the values.
HARMLESS_ALARMS = ("specification", "gaps")


class Pace:
    """How long an instrument may send nothing, from the gaps between its latest readings."""

    FIRST_SECONDS = 60.0  # until there are FEWEST_GAPS
    LEAST_SECONDS = 5.0
    FEWEST_GAPS, KEPT_GAPS = 3, 50
    ROOM = 2.5  # times the longest gap

    def __init__(self) -> None:
        self.silent_seconds = self.FIRST_SECONDS
        self._gaps = deque[float](maxlen=self.KEPT_GAPS)
        self._latest: float | None = None

    def add(self, arrived: float) -> None:
        """A gap counts for no more than the limit, so one outage does not pass for a slow instrument."""
        if self._latest is not None:
            self._gaps.append(min(arrived - self._latest, self.silent_seconds))
            least = self.LEAST_SECONDS if len(self._gaps) >= self.FEWEST_GAPS else self.FIRST_SECONDS
            self.silent_seconds = max(least, self.ROOM * max(self._gaps))
        self._latest = arrived

    def pause(self) -> None:
        """The time until the next reading says nothing of the pace, as during cleaning or a backlog."""
        self._latest = None


class Smoothed(NamedTuple):
    """An exponential average of `readings` good readings of one product by one model, and their latest class.

    The times of the latest good, usable and any reading are monotonic. `flagged` counts those since a good one.
    """

    product: str | None = None
    model: str | None = None
    values: Mapping[str, float] = {}
    labels: Mapping[str, str | None] = {}
    latest: Verdict | None = None  # the latest good one
    readings: int = 0
    time: float | None = None
    good_at: float = -math.inf
    usable_at: float = -math.inf
    heard_at: float = -math.inf
    flagged: int = 0
    reasons: tuple[str, ...] = ()


def is_late(result: Result, waited: bool) -> bool:
    """Whether a reading belongs to a backlog, and so says nothing of the present."""
    time = result.reading.time
    return waited or (time is not None and result.received - time > result.instrument.config.late_seconds)


def smoothed(before: Smoothed, result: Result, *, late: bool, now: float, silent_seconds: float) -> Smoothed:
    """With one more reading. Only a good one of the present moves the values."""
    reading, verdict, config = result.reading, result.verdict, result.instrument.config
    if reading.product_name != before.product and shows_product(verdict):
        before = Smoothed(reading.product_name)
    elif now - before.usable_at > silent_seconds:
        before = Smoothed(before.product, time=before.time)
    reasons = ("late",) if late else verdict.reasons
    if reasons or not reading.product:
        usable_at = before.usable_at if late or verdict.quality == "bad" else now
        return before._replace(usable_at=usable_at, heard_at=now, flagged=before.flagged + 1, reasons=reasons)
    model, found = reading.product.model, verdict.classification
    count = before.readings + 1 if model.id == before.model else 1
    keep = math.exp((before.good_at - now) / config.smoothing_seconds) if config.smoothing_seconds else 0.0
    keep = min(keep, 1 - 1 / count)  # the first readings count alike
    return Smoothed(
        product=before.product,
        model=model.id,
        values={name: v + keep * (before.values.get(name, v) - v) for name, v in verdict.values.items()},
        labels={model.card.classes.name: found.label} if model.card.classes and found else {},
        latest=verdict,
        readings=count,
        time=result.received if reading.time is None else reading.time,
        good_at=now,
        usable_at=now,
        heard_at=now,
    )


class Current(NamedTuple):
    """The `current` message.

    `values` has a key for each target and class column, and `intervals` for each target. They hold None when
    `quality` is bad. `time` and `age`, in seconds, are those of the latest good reading.
    """

    quality: Quality
    reasons: tuple[str, ...]
    values: Mapping[str, float | str | None]
    intervals: Mapping[str, tuple[float, float] | None]
    alarms: tuple[str, ...]
    product: str | None
    time: float | None
    age: float | None

    def encode(self, heartbeat: int, now: float) -> bytes:
        fields: dict[str, object] = {
            "time": None if self.time is None else format_time(round(self.time, 3)),
            "age": None if self.age is None else round(self.age, 1),
            "expires": format_time(round(now + EXPIRY_SECONDS, 3)),
            "heartbeat": heartbeat,
            "quality": self.quality,
            "reasons": ";".join(self.reasons),
            "alarms": ";".join(self.alarms),
            "product": self.product,
        }
        for name, interval in self.intervals.items():
            fields[f"{name}_low"], fields[f"{name}_high"] = interval or (None, None)
        values = {f"value_{name}" if name in fields else name: value for name, value in self.values.items()}
        return orjson.dumps(values | fields)


def current(
    average: Smoothed,
    state: State,
    instrument: Instrument,
    *,
    alarms: Sequence[str],
    now: float,
    silent_seconds: float,
) -> Current:
    """`now` is on the monotonic clock."""
    quality, reasons = _verdict(average, state, alarms, now, silent_seconds)
    values: dict[str, float | str | None] = dict.fromkeys(instrument.outputs)
    intervals: dict[str, tuple[float, float] | None] = dict.fromkeys(instrument.targets)
    age = None
    if quality != "bad" and (latest := average.latest):
        age = now - average.good_at
        values = {name: average.values.get(name, average.labels.get(name)) for name in values}
        # As wide as one reading's: a model's error does not average out over the same milk.
        for name in intervals.keys() & latest.intervals.keys():
            shift = average.values[name] - latest.values[name]
            low, high = latest.intervals[name]
            intervals[name] = low + shift, high + shift
    product = state.judged_as or state.product
    return Current(quality, reasons, values, intervals, tuple(alarms), product, average.time, age)


def _verdict(
    average: Smoothed, state: State, alarms: Sequence[str], now: float, silent_seconds: float
) -> tuple[Quality, tuple[str, ...]]:
    if state.mode != "production":
        return "bad", (state.mode,)
    if now - average.heard_at > silent_seconds:
        return "bad", ("silent",)
    if not average.readings or now - average.usable_at > silent_seconds:
        return "bad", average.reasons
    reasons: list[str] = []
    if average.flagged >= FLAGGED_RUN or now - average.good_at > silent_seconds:
        reasons += average.reasons
    if "mode" in state.in_doubt or (state.in_doubt and "state" in average.reasons):
        reasons.append("state")
    reasons += [alarm for alarm in alarms if not alarm.startswith(HARMLESS_ALARMS)]
    return "uncertain" if reasons else "good", tuple(dict.fromkeys(reasons))
