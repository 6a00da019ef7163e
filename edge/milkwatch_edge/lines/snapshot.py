"""The frozen view of the lines that outputs read, and the one rule for which value stands now.

A snapshot never changes, so any thread may read it. What depends on the time takes `now`, on the monotonic clock.
"""

from collections.abc import Mapping
from typing import NamedTuple

from milkwatch_edge.correction.feedback import Feedback
from milkwatch_edge.lines.ledger import ProductModel
from milkwatch_edge.model.verdict import Quality
from milkwatch_edge.readings.average import Average
from milkwatch_edge.readings.drift import Drift
from milkwatch_edge.readings.instrument import Instrument, Product
from milkwatch_edge.readings.result import Result
from milkwatch_edge.readings.state import State

FLAGGED_RUN = 3  # readings in a row that are not good, after which the average is uncertain
STUCK_SECONDS = 10.0  # a cycle of the loop takes a fifth of a second at most when it has nothing to do
# These alarms are about the milk and the network. Any other casts doubt on the values.
HARMLESS_ALARMS = ("specification", "gaps")


class Current(NamedTuple):
    """A line's present value.

    `values` has a key for each target and class column, and `intervals` for each target. They hold None when
    `quality` is bad. `time` and `age`, in seconds, are those of the latest good reading.
    """

    quality: Quality
    reasons: tuple[str, ...]
    values: Mapping[str, float | str | None]
    intervals: Mapping[str, tuple[float, float] | None]
    alarms: tuple[str, ...]
    time: float | None
    age: float | None


def is_late(result: Result, instrument: Instrument) -> bool:
    """Whether a result is known to belong to a backlog, and so says nothing of the present."""
    return "late" in result.reasons or result.received - result.measured > instrument.config.late_seconds


class LineSnapshot(NamedTuple):
    """One instrument. The counts start at 0 with the daemon."""

    instrument: Instrument
    state: State
    average: Average
    feedback: Mapping[ProductModel, Feedback]  # the shadows' too
    drift: Mapping[str, Drift]  # by the model's id
    latest: Result | None
    recent: tuple[int, ...]  # the latest readings' numbers in the history
    heard_at: float  # when the latest spectrum came, or the mode or product changed
    silent_seconds: float  # how long the instrument may send nothing
    clock_offset: float  # the wall clock, less the monotonic one
    readings: Mapping[str, int]  # counts by quality
    lab_results: Mapping[str, int]  # counts by outcome
    missed_readings: int
    unreadable_states: int
    unknown_lab_names: int

    @property
    def product(self) -> Product | None:
        return self.instrument.product(self.state.present_product)

    def is_silent(self, now: float) -> bool:
        """Whether spectra are due and none has come. Outside production none is due."""
        return self.state.mode == "production" and now - self.heard_at > self.silent_seconds

    def alarms(self, now: float) -> tuple[str, ...]:
        """Those raised by readings, by the lab, and by time passing."""
        state = self.state
        if state.mode != "production":
            config = self.instrument.config
            most = config.max_cleaning_seconds if state.mode == "cleaning" else config.max_idle_seconds
            return (f"long_{state.mode}",) if self.clock_offset + now - state.since > most else ()
        alarms = [*state.alarms, *state.contradicted]
        if product := self.product:
            alarms += self.feedback[product.name, product.model.id].doubts
        if self.is_silent(now):
            alarms.append("silent")
        return tuple(dict.fromkeys(alarms))

    def current(self, now: float) -> Current:
        """The smoothed value that stands now, if any does."""
        alarms = self.alarms(now)
        quality, reasons = self._verdict(alarms, now)
        good = self.average.good
        values: dict[str, float | str | None] = dict.fromkeys(self.instrument.columns)
        intervals: dict[str, tuple[float, float] | None] = dict.fromkeys(self.instrument.targets)
        age = None
        if good and quality != "bad":
            age = now - self.average.good_at
            standing = {**good.labels, **self.average.values}
            values = {name: standing.get(name) for name in values}
            # As wide as one reading's: a model's error does not average out over the same milk.
            for name in intervals.keys() & good.intervals.keys():
                shift = self.average.values[name] - good.values[name]
                low, high = good.intervals[name]
                intervals[name] = low + shift, high + shift
        time = good.measured if good else None
        return Current(quality, reasons, values, intervals, alarms=alarms, time=time, age=age)

    def stands(self, result: Result, now: float) -> bool:
        """Whether a single reading may still be shown as the present."""
        expired = self.is_silent(now) or self.clock_offset + now - result.received > self.silent_seconds
        if expired or is_late(result, self.instrument):
            return False
        if result.quality == "good":
            return self._verdict((), now)[0] != "bad"
        return result.quality == "bad" or self.state.mode == "production"

    def _verdict(self, alarms: tuple[str, ...], now: float) -> tuple[Quality, tuple[str, ...]]:
        average = self.average
        if self.state.mode != "production":
            return "bad", (self.state.mode,)
        if now - average.heard_at > self.silent_seconds:
            return "bad", ("silent",)
        if not average.readings or now - average.usable_at > self.silent_seconds:
            return "bad", average.reasons
        reasons: list[str] = []
        if average.flagged >= FLAGGED_RUN or now - average.good_at > self.silent_seconds:
            reasons += average.reasons
        if "mode" in self.state.in_doubt or (self.state.in_doubt and "state" in average.reasons):
            reasons.append("state")
        reasons += [alarm for alarm in alarms if not alarm.startswith(HARMLESS_ALARMS)]
        return "uncertain" if reasons else "good", tuple(dict.fromkeys(reasons))


class HealthCheck(NamedTuple):
    """Something that the daemon needs for its work. `name` is its key in `/health`."""

    name: str
    passed: bool
    failure: str  # what it means if it has not passed, as a sentence


class Snapshot(NamedTuple):
    """The whole daemon after one cycle of its loop."""

    lines: Mapping[str, LineSnapshot]
    taken_at: float
    undelivered: int = 0  # results in the outbox
    checks: tuple[HealthCheck, ...] = ()

    def health(self, now: float) -> tuple[HealthCheck, ...]:
        """Whether the daemon can do its work, whatever the instruments are doing."""
        stuck = "The daemon's loop is stuck, so no reading is being assessed."
        return HealthCheck("loop_alive", now - self.taken_at < STUCK_SECONDS, stuck), *self.checks
