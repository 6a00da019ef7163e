"""One instrument's line and its store, fed with events: no broker and no process."""

import json
import time
from pathlib import Path
from typing import Any

from milkwatch_edge.config import HistoryConfig, InstrumentConfig
from milkwatch_edge.inputs.messages import decode_lab_result, decode_state
from milkwatch_edge.inputs.mqtt import Decoder
from milkwatch_edge.inputs.payload import decode_json
from milkwatch_edge.lines.line import Lines
from milkwatch_edge.lines.snapshot import LineSnapshot
from milkwatch_edge.model.runner import Model
from milkwatch_edge.readings.events import Arrival, Event
from milkwatch_edge.readings.instrument import Instrument
from milkwatch_edge.readings.result import Result
from milkwatch_edge.store.history import Record, audit_log
from milkwatch_edge.store.schema import read_transaction
from milkwatch_edge.store.store import Store
from tests.rig.tiny_model import scan


class Bench:
    """`keys` are the instrument's config. The clock stands still, unless a test adds to `elapsed`.

    Adding to `leap` sets the wall clock alone.
    """

    def __init__(self, folder: Path, **keys: Any) -> None:
        self.folder = folder
        self.keys = keys
        self.elapsed = self.leap = 0.0
        self._start = Arrival(time.time(), time.monotonic())
        self.store = Store(folder)
        self.lines = Lines(self._instruments(), self.store)

    @property
    def now(self) -> float:
        return self._start.time + self.elapsed + self.leap

    @property
    def monotonic(self) -> float:
        return self._start.monotonic + self.elapsed

    @property
    def line(self) -> LineSnapshot:
        return self.lines.snapshots["line1"]

    def alarms(self) -> list[str]:
        return list(self.line.alarms(self.monotonic))

    def reload(self, **keys: Any) -> None:
        self.keys |= keys
        self.lines.reconfigure(self._instruments())

    def restart(self, limits: HistoryConfig | None = None, **keys: Any) -> None:
        self.store.commit()
        self.store.close()
        self.keys |= keys
        self.store = Store(self.folder, limits)
        self.lines = Lines(self._instruments(), self.store)

    def event(self, payload: object, decode: Decoder = decode_json, *, waited: bool = False) -> Event:
        content = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        return decode(content, self.line.instrument.config, Arrival(self.now, self.monotonic, waited))

    def send(self, payload: object, decode: Decoder = decode_json, *, waited: bool = False) -> dict[str, Any]:
        """A spectrum's result, as it would be published."""
        (record,) = self.lines.handle([self.event(payload, decode, waited=waited)])
        return dict(json.loads(record.json))

    def read(self, fat: float = 4.0, waited: bool = False, **fields: Any) -> dict[str, Any]:
        """The result of a spectrum that differs a little from all before it."""
        return self.send({"values": scan(fat), **fields}, waited=waited)

    def state(self, payload: object = None, **fields: Any) -> None:
        self.lines.handle([self.event(payload or fields, decode_state)])

    def lab(self, payload: object = None, **fields: Any) -> str:
        """Gives the outcome that was counted."""
        before = self.line.lab_results
        self.lines.handle([self.event(payload or fields, decode_lab_result)])
        (outcome,) = (name for name, count in self.line.lab_results.items() if count > before[name])
        return outcome

    def check(self, error: float, count: int = 1, **fields: Any) -> list[str]:
        """Readings a day apart whose fat the lab finds too high by `error`. Gives their uids."""
        uids = []
        for _ in range(count):
            self.elapsed += 86400
            uids.append(self.read(**fields)["uid"])
            assert self.lab(uid=uids[-1], values={"fat": 4 - error}) == "matched"
        return uids

    def audit(self, kind: str) -> list[str]:
        self.store.commit()
        with read_transaction(self.folder) as db:
            return [entry.detail for entry in audit_log(db) if entry.kind == kind]

    def _instruments(self) -> dict[str, Instrument]:
        return {"line1": Instrument(InstrumentConfig(name="line1", **self.keys), Model.load)}


def record(number: int, lab: dict[str, float] | None = None, **fields: Any) -> Record:
    """A good reading of the instrument `a`, with no values unless `fields` gives them."""
    labels = {
        "uid": f"u{number}",
        "id": None,
        "instrument": "a",
        "model": "m",
        "quality": "good",
        "reasons": (),
    }
    given: dict[str, Any] = labels | {"time": None, "received": time.time()} | fields
    result = Result(**given)
    return Record(number, result, result.to_json(), product=None, lab=lab or {})
