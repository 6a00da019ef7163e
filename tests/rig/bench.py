"""One instrument's line and its store, with no broker and no process."""

import itertools
import json
import time
from pathlib import Path
from typing import Any

from milkwatch_edge.config import HistoryConfig, InstrumentConfig
from milkwatch_edge.lines.line import Line
from milkwatch_edge.model.runner import Model
from milkwatch_edge.mqtt.connection import Message
from milkwatch_edge.readings.assess import assess_batch
from milkwatch_edge.readings.plant import Instrument
from milkwatch_edge.store.history import audit_log
from milkwatch_edge.store.schema import snapshot
from milkwatch_edge.store.store import Store
from tests.rig.tiny_model import spectrum


class Bench:
    """`keys` are the instrument's config. The clock stands still, unless a test adds to `elapsed`.

    Adding to `leap` sets the wall clock alone.
    """

    def __init__(self, folder: Path, **keys: Any) -> None:
        self.folder, self.keys, self.elapsed, self.leap = folder, keys, 0.0, 0.0
        self._start, self._counter = (time.time(), time.monotonic()), itertools.count()
        self.store = Store(folder)
        self.line = Line(self._instrument(), self.store)

    @property
    def now(self) -> float:
        return self._start[0] + self.elapsed + self.leap

    def reload(self, **keys: Any) -> None:
        self.keys |= keys
        self.line.take(self._instrument())

    def restart(self, limits: HistoryConfig | None = None, **keys: Any) -> None:
        self.store.commit()
        self.store.close()
        self.keys |= keys
        self.store = Store(self.folder, limits)
        self.line = Line(self._instrument(), self.store)

    def send(self, payload: object, waited: bool = False) -> dict[str, Any]:
        message = self._message("spectrum", payload)
        self.line.spectrum(message, waited, *assess_batch([(self.line.instrument, self.line.state, message)]))
        return dict(json.loads(self.line.trend[-1]))

    def read(self, fat: float = 4.0, waited: bool = False, **fields: Any) -> dict[str, Any]:
        """The result of a spectrum that differs a little from all before it."""
        return self.send({"values": spectrum(fat, 3 + next(self._counter) * 1e-12), **fields}, waited)

    def state(self, payload: object = None, qos: int = 1, retain: bool = False, **fields: Any) -> None:
        self.line.switch(self._message("state", payload or fields)._replace(qos=qos, retain=retain))

    def lab(self, payload: object = None, **fields: Any) -> str:
        """Gives the outcome that was counted."""
        before = self.line.references.copy()
        self.line.reference(self._message("reference", payload or fields))
        (outcome,) = self.line.references - before
        return str(outcome)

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
        with snapshot(self.folder) as db:
            return [entry.detail for entry in audit_log(db) if entry.kind == kind]

    def _instrument(self) -> Instrument:
        return Instrument(InstrumentConfig(name="line1", **self.keys), Model.load)

    def _message(self, kind: str, payload: object) -> Message:
        content = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        arrived = self._start[1] + self.elapsed
        return Message(f"milkwatch/line1/{kind}", content, 1, 1, False, False, self.now, arrived)
