"""One instrument as a Sparkplug device: its metrics, and which reading may stand as the present."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import orjson

from milkwatch_edge.formats.times import parse_time
from milkwatch_edge.lines.line import Line
from milkwatch_edge.model.verdict import Quality
from milkwatch_edge.outputs.sparkplug.names import tag_names
from milkwatch_edge.outputs.sparkplug.wire import Metric, Type, milliseconds
from milkwatch_edge.readings.current import Current
from milkwatch_edge.readings.plant import Instrument
from milkwatch_edge.store.history import Row

FRESH_SECONDS = 5.0  # a reading that took longer to get from the store to here is history
SMOOTHED_SECONDS = 1.0
LABELS = ("uid", "id", "product", "model")

Result = dict[str, Any]  # the result message


class Output(NamedTuple):
    """A target or class column. `tag` is its name within the metrics' names."""

    name: str
    tag: str
    type: Type
    unit: str | None


class Smoothed(NamedTuple):
    """What is published of `current`. It has no values unless it is good."""

    quality: Quality
    values: Mapping[str, float | str | None]


def outputs(instrument: Instrument) -> tuple[Output, ...]:
    """All that a birth declares, so a change in these needs new births."""
    units: dict[str, str | None] = {}
    for product in instrument.products.values():
        units |= {name: unit or units.get(name) for name, unit in product.units.items()}
    tags = tag_names(instrument.outputs)
    return tuple(
        Output(name, tags[name], Type.DOUBLE if name in units else Type.STRING, units.get(name))
        for name in instrument.outputs
    )


class Device:
    """Lasts from one birth to the next. Its live timestamps never go back, since a host may drop those that do."""

    def __init__(self, line: Line) -> None:
        self._line, self.outputs = line, outputs(line.instrument)
        self._latest: Result | None = None  # the newest reading that was of the present when it came
        self._received = self._measured = 0.0
        self._shown: Result = {}
        self._stamp = 0
        self._smoothed: Smoothed | None = None
        self._smoothed_at = -math.inf
        if line.trend:
            self._note(orjson.loads(line.trend[-1]))

    def birth(self) -> list[Metric]:
        units = {
            f"{folder}/{each.tag}": each.unit
            for each in self.outputs
            for folder in ("values", "uncertain", "low", "high", "smoothed")
        }
        return [metric._replace(unit=units.get(metric.name)) for metric in self.changes()]

    def past(self, row: Row) -> list[Metric]:
        metrics = self._metrics(orjson.loads(row.result), milliseconds(min(row.time, row.received)))
        return [metric._replace(historical=True) for metric in metrics]

    def reading(self, row: Row) -> list[Metric]:
        """One made since the birth. It is history too if it is late, or if the line has moved on."""
        result, stamp = orjson.loads(row.result), milliseconds(min(row.time, row.received))
        self._note(result)
        fresh = stamp >= self._stamp and time.time() - row.received < FRESH_SECONDS
        if fresh and self._present(self._line.current()) is result:
            return self._show(result, stamp)
        return self.past(row)

    def changes(self) -> list[Metric]:
        """What the host must be told though no reading tells it: silence, cleaning, and the smoothed values."""
        current, now, metrics = self._line.current(), milliseconds(time.time()), []
        if (present := self._present(current)) != self._shown:
            # A reading keeps as near to its own time as it can, or all that follow it would seem older.
            stamp = milliseconds(self._measured) if present is self._latest and self._shown else now
            metrics += self._show(present, max(self._stamp + 1, stamp))
        shown, due = self._smoothed, time.monotonic() - self._smoothed_at >= SMOOTHED_SECONDS
        smoothed = Smoothed(current.quality, current.values if current.quality == "good" else {})
        if smoothed != shown and (due or not shown or smoothed.quality != shown.quality):
            self._smoothed, self._smoothed_at = smoothed, time.monotonic()
            metrics += self._smoothed_metrics(smoothed, max(now, self._stamp))
        return metrics

    def _note(self, result: Result) -> None:
        received = parse_time(result["received"], None, 0)
        measured = parse_time(result["time"], None, 0) if result["time"] else received
        timely = abs(received - measured) <= self._line.instrument.config.late_seconds
        if timely and "late" not in result["reasons"]:
            self._latest, self._received, self._measured = result, received, min(measured, received)

    def _present(self, current: Current) -> Result:
        """The latest reading while it stands, and from then on a bad result that says why it does not."""
        line = self._line
        if latest := self._latest:
            expired = line.silent or time.time() - self._received > line.silent_seconds
            stopped = latest["quality"] != "bad" and line.state.mode != "production"
            if not (expired or stopped or (latest["quality"] == "good" and current.quality == "bad")):
                return latest
            self._latest = None
        return {"quality": "bad", "reasons": current.reasons or ("silent",)}

    def _show(self, result: Result, stamp: int) -> list[Metric]:
        self._shown, self._stamp = result, stamp
        return list(self._metrics(result, stamp))

    def _metrics(self, result: Result, stamp: int) -> Iterator[Metric]:
        """A host may ignore `Quality`, so an uncertain value has a name of its own, and the others are null."""
        quality = result["quality"]
        good = result if quality == "good" else {}
        uncertain = result if quality == "uncertain" else {}
        for name, tag, kind, _ in self.outputs:
            yield _judged(f"values/{tag}", kind, _value(good, name, kind), stamp)
            yield _judged(f"uncertain/{tag}", kind, _value(uncertain, name, kind), stamp, "uncertain")
            if kind is Type.DOUBLE:
                low, high = good.get("intervals", {}).get(name, (None, None))
                yield _judged(f"low/{tag}", kind, low, stamp)
                yield _judged(f"high/{tag}", kind, high, stamp)
            else:
                probability = good.get("classes", {}).get(name, {}).get("probability")
                yield _judged(f"probability/{tag}", Type.DOUBLE, probability, stamp)
        for name in ("t2", "q"):  # these are sound even when they flag the reading
            ratio = None if result.get(name) is None else result[name] / result[f"{name}_limit"]
            yield _judged(f"{name}_ratio", Type.DOUBLE, ratio, stamp)
        yield Metric("quality", Type.STRING, quality, stamp)
        yield Metric("reasons", Type.STRING, ";".join(result["reasons"]), stamp)
        for name in LABELS:
            yield Metric(name, Type.STRING, result.get(name), stamp)

    def _smoothed_metrics(self, smoothed: Smoothed, stamp: int) -> Iterator[Metric]:
        for name, tag, kind, _ in self.outputs:
            value = smoothed.values.get(name)
            # `current` gives the class label for a target that the running product's model lacks.
            fitting = value if isinstance(value, str) == (kind is Type.STRING) else None
            yield _judged(f"smoothed/{tag}", kind, fitting, stamp)
        yield Metric("smoothed_quality", Type.STRING, smoothed.quality, stamp)


def _value(result: Result, name: str, kind: Type) -> Any:
    """A target's number or a class column's label, if the result has one."""
    if kind is Type.DOUBLE:
        return result.get("values", {}).get(name)
    return result.get("classes", {}).get(name, {}).get("label")


def _judged(
    name: str, kind: Type, value: float | str | None, stamp: int, quality: Quality = "good"
) -> Metric:
    return Metric(name, kind, value, stamp, "bad" if value is None else quality)
