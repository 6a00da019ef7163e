"""One instrument as a Sparkplug device: its metrics, and their names."""

import math
import time
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import NamedTuple

from milkwatch_edge.lines.snapshot import Current, LineSnapshot, is_late
from milkwatch_edge.model.verdict import Quality
from milkwatch_edge.outputs.sparkplug.wire import Metric, Type, milliseconds
from milkwatch_edge.readings.instrument import Instrument
from milkwatch_edge.readings.result import Result

FRESH_SECONDS = 5.0  # a reading that took longer to get from the store to here is history
SMOOTHED_SECONDS = 1.0
LABELS = ("uid", "id", "product", "model")
PUNCTUATION = " '-:()"  # allowed in a tag's name, after the first character
NO_RESULT = Result(
    uid="", id=None, instrument="", model=None, time=None, received=0, quality="bad", reasons=()
)


class Column(NamedTuple):
    """A target or class column. `tag` is its name within the metrics' names."""

    name: str
    tag: str
    type: Type
    unit: str | None


def columns(instrument: Instrument) -> tuple[Column, ...]:
    """All that a birth declares, so a change in these needs new births."""
    tags = tag_names(instrument.columns)
    types = {name: Type.DOUBLE if name in instrument.targets else Type.STRING for name in instrument.columns}
    return tuple(Column(name, tags[name], kind, instrument.units.get(name)) for name, kind in types.items())


class Device:
    """A device from its birth to its death. Its live timestamps never go back, since a host may drop those that do."""

    def __init__(self, line: LineSnapshot) -> None:
        self.columns = columns(line.instrument)
        self._latest = line.latest  # the newest reading that may still stand
        self._shown: Result | None = None
        self._stamp = 0
        self._smoothed: Current | None = None  # as it was last published
        self._smoothed_at = -math.inf

    def birth(self, line: LineSnapshot) -> list[Metric]:
        units = {
            f"{folder}/{column.tag}": column.unit
            for column in self.columns
            for folder in ("values", "uncertain", "low", "high", "smoothed")
        }
        return [metric._replace(unit=units.get(metric.name)) for metric in self.changes(line)]

    def historical(self, result: Result) -> list[Metric]:
        return [metric._replace(historical=True) for metric in self._metrics(result, _stamp(result))]

    def reading(self, result: Result, line: LineSnapshot) -> list[Metric]:
        """A reading made since the birth. It is historical too if it is late, or if the line has moved on."""
        if not is_late(result, line.instrument):
            self._latest = result
        fresh = _stamp(result) >= self._stamp and time.time() - result.received < FRESH_SECONDS
        if fresh and line.stands(result, time.monotonic()):
            return self._show(result, _stamp(result))
        return self.historical(result)

    def changes(self, line: LineSnapshot) -> list[Metric]:
        """What the host must be told though no reading tells it: silence, cleaning, and the smoothed values."""
        now = time.monotonic()
        stamp = milliseconds(time.time())
        current = line.current(now)
        if self._latest and not line.stands(self._latest, now):
            self._latest = None
        present = self._latest or NO_RESULT._replace(reasons=current.reasons or ("silent",))
        metrics = []
        if present != self._shown:
            # A reading keeps as near to its own time as it can, or all that follow it would seem older.
            wanted = _stamp(present) if self._latest and self._shown else stamp
            metrics += self._show(present, max(self._stamp + 1, wanted))
        smoothed = current if current.quality == "good" else current._replace(values={})
        before = self._smoothed
        due = now - self._smoothed_at >= SMOOTHED_SECONDS
        if not before or smoothed.quality != before.quality or (due and smoothed.values != before.values):
            self._smoothed = smoothed
            self._smoothed_at = now
            metrics += self._smoothed_metrics(smoothed, max(stamp, self._stamp))
        return metrics

    def _show(self, result: Result, stamp: int) -> list[Metric]:
        self._shown = result
        self._stamp = stamp
        return list(self._metrics(result, stamp))

    def _metrics(self, result: Result, stamp: int) -> Iterator[Metric]:
        """A host may ignore `Quality`, so an uncertain value has a name of its own, and the others are null."""
        good = result if result.quality == "good" else NO_RESULT
        uncertain = result if result.quality == "uncertain" else NO_RESULT
        for name, tag, kind, _ in self.columns:
            yield _with_quality(f"values/{tag}", kind, _value(good, name, kind), stamp)
            doubtful = _value(uncertain, name, kind)
            yield _with_quality(f"uncertain/{tag}", kind, doubtful, stamp, quality="uncertain")
            if kind is Type.DOUBLE:
                low, high = good.intervals.get(name, (None, None))
                yield _with_quality(f"low/{tag}", kind, low, stamp)
                yield _with_quality(f"high/{tag}", kind, high, stamp)
            else:
                found = (good.classes or {}).get(name)
                probability = found.probability if found else None
                yield _with_quality(f"probability/{tag}", Type.DOUBLE, probability, stamp)
        for name in ("t2", "q"):  # these are sound even when they flag the reading
            yield _with_quality(f"{name}_ratio", Type.DOUBLE, result.ratios.get(name), stamp)
        yield Metric("quality", Type.STRING, result.quality, stamp)
        yield Metric("reasons", Type.STRING, ";".join(result.reasons), stamp)
        for name in LABELS:
            yield Metric(name, Type.STRING, getattr(result, name) or None, stamp)

    def _smoothed_metrics(self, smoothed: Current, stamp: int) -> Iterator[Metric]:
        for name, tag, kind, _ in self.columns:
            value = smoothed.values.get(name)
            # One product's class column may have the name of another's target.
            fitting = value if isinstance(value, str) == (kind is Type.STRING) else None
            yield _with_quality(f"smoothed/{tag}", kind, fitting, stamp)
        yield Metric("smoothed_quality", Type.STRING, smoothed.quality, stamp)


def _stamp(result: Result) -> int:
    return milliseconds(min(result.measured, result.received))


def _value(result: Result, name: str, kind: Type) -> float | str | None:
    return result.values.get(name) if kind is Type.DOUBLE else result.labels.get(name)


def _with_quality(
    name: str, kind: Type, value: float | str | None, stamp: int, *, quality: Quality = "good"
) -> Metric:
    return Metric(name, kind, value, stamp, quality="bad" if value is None else quality)


def tag_names(names: Collection[str]) -> dict[str, str]:
    """For each name, one that Ignition accepts, by the rules in Cirrus Link's "MQTT Engine String Replacement".

    No two are equal in any case, and none is another's folder.
    A name that must change gets a checksum of the original, so that it never takes over another name's tag.
    """
    counts = Counter(name.casefold() for name in names)
    tags = {
        name: name
        for name in names
        if is_valid(name) and counts[name.casefold()] == 1 and counts.keys().isdisjoint(_folders(name))
    }
    taken = {name.casefold().partition("/")[0] for name in tags}
    for name in sorted(set(names) - tags.keys()):
        words = ["".join(run) for is_word, run in groupby(name, _is_word_character) if is_word]
        tag = "_".join([*words, f"{zlib.crc32(name.encode()) & 0xFFFF:04x}"])
        while tag.casefold() in taken:
            tag += "_"
        taken.add(tag.casefold())
        tags[name] = tag
    return tags


def is_valid(name: str) -> bool:
    """Whether Ignition accepts each level of the name. A slash makes a folder."""
    return all(
        _is_word_character(level[:1])
        and not level.endswith(" ")
        and all(_is_word_character(each) or each in PUNCTUATION for each in level)
        for level in name.split("/")
    )


def _is_word_character(character: str) -> bool:
    return character.isalpha() or "0" <= character <= "9" or character == "_"


def _folders(name: str) -> list[str]:
    return [name[:place].casefold() for place, character in enumerate(name) if character == "/"]
