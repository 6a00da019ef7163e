"""A reading's result, and its form as JSON. The `result` topic and the history both hold that form."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Self

import orjson

from milkwatch_edge.formats.times import format_time
from milkwatch_edge.model.verdict import Band, Quality

# These are left out of the JSON when they are unset.
OPTIONAL = ("classes", "product", "raw_values", "alarms", "seq", "bands", "cause", "detail")


@dataclass(frozen=True)
class Identified:
    """A class column's answer: the likeliest class, or None for an unknown spectrum, and its probability."""

    label: str | None
    probability: float


class Result(NamedTuple):
    """What one spectrum gave. docs/mqtt.md describes each field. Times are seconds since 1970."""

    uid: str
    id: str | None
    instrument: str
    model: str | None
    time: float | None
    received: float
    quality: Quality
    reasons: tuple[str, ...]
    values: Mapping[str, float] = {}
    intervals: Mapping[str, tuple[float, float]] = {}
    t2: float | None = None
    t2_limit: float | None = None
    q: float | None = None
    q_limit: float | None = None
    classes: Mapping[str, Identified] | None = None
    product: str | None = None
    raw_values: Mapping[str, float] | None = None
    alarms: tuple[str, ...] = ()
    seq: int | None = None
    bands: tuple[Band, ...] = ()
    cause: str | None = None
    detail: str | None = None

    @property
    def measured(self) -> float:
        """The instrument's time, or else that of arrival."""
        return self.received if self.time is None else self.time

    @property
    def ratios(self) -> dict[str, float]:
        """`t2` and `q`, each over its limit. A `bad` result has neither."""
        if self.t2 is None or self.q is None or not (self.t2_limit and self.q_limit):
            return {}
        return {"t2": self.t2 / self.t2_limit, "q": self.q / self.q_limit}

    @property
    def labels(self) -> dict[str, str | None]:
        """The class in each class column."""
        return {column: found.label for column, found in (self.classes or {}).items()}

    def to_json(self) -> bytes:
        message = self._asdict()
        message["time"] = None if self.time is None else format_time(self.time)
        message["received"] = format_time(round(self.received, 3))
        for name in OPTIONAL:
            if message[name] is None or message[name] == ():
                del message[name]
        return bytes(memoryview(orjson.dumps(message)))  # a copy: orjson's own buffer is several times larger

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        """The inverse of `to_json`. Raises ValueError for anything else."""
        try:
            message = orjson.loads(content)
            for name in ("time", "received"):
                message[name] = message[name] and datetime.fromisoformat(message[name]).timestamp()
            for name in ("reasons", "alarms"):
                message[name] = tuple(message.get(name, ()))
            message["intervals"] = {name: tuple(ends) for name, ends in message["intervals"].items()}
            message["bands"] = tuple(map(tuple, message.get("bands", ())))
            if "classes" in message:
                message["classes"] = {name: Identified(**found) for name, found in message["classes"].items()}
            return cls(**message)
        except (TypeError, KeyError, AttributeError) as error:
            raise ValueError(f"it is no result: {error!r}") from None
