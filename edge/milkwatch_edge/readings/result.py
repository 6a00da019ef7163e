"""The result message: one for every spectrum."""

from collections.abc import Mapping
from typing import NamedTuple

import orjson

from milkwatch_edge.formats.times import format_time
from milkwatch_edge.model.verdict import Verdict
from milkwatch_edge.readings.payload import Reading
from milkwatch_edge.readings.plant import Instrument


def compact(value: object) -> bytes:
    """As JSON, to keep for a while: orjson's own buffer is several times larger."""
    return bytes(memoryview(orjson.dumps(value)))


class Result(NamedTuple):
    instrument: Instrument
    uid: str
    received: float
    reading: Reading
    verdict: Verdict
    raw_values: Mapping[str, float] | None = None
    alarms: tuple[str, ...] = ()

    def encode(self) -> bytes:
        reading, verdict, model = (
            self.reading,
            self.verdict,
            self.reading.product and self.reading.product.model,
        )
        limits = model.card.limits if model and verdict.quality != "bad" else None
        message: dict[str, object] = {
            "uid": self.uid,
            "id": reading.id,
            "instrument": self.instrument.name,
            "model": model and model.id,
            "time": None if reading.time is None else format_time(reading.time),
            "received": format_time(round(self.received, 3)),
            "quality": verdict.quality,
            "reasons": verdict.reasons,
            "values": verdict.values,
            "intervals": verdict.intervals,
            "t2": verdict.t2,
            "t2_limit": limits and limits.t2,
            "q": verdict.q,
            "q_limit": limits and limits.q,
        }
        if classes := model and model.card.classes:
            found = verdict.classification
            message["classes"] = (
                {classes.name: {"label": found.label, "probability": found.probability}} if found else {}
            )
        if reading.product_name is not None:
            message["product"] = reading.product_name
        if self.raw_values is not None:
            message["raw_values"] = self.raw_values
        if self.alarms:
            message["alarms"] = self.alarms
        if reading.seq is not None:
            message["seq"] = reading.seq
        if verdict.bands:
            message["bands"] = verdict.bands
        if verdict.detail:
            message["detail"] = verdict.detail
        return compact(message)
