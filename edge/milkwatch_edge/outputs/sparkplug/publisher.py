"""What the node says in one session: births, then readings, the backlog, changes and deaths."""

import time
from collections.abc import Callable
from typing import NamedTuple

from milkwatch_edge.daemon.loop import Daemon
from milkwatch_edge.mqtt.link import FAREWELL_SECONDS
from milkwatch_edge.outputs.sparkplug.bookmark import Bookmark
from milkwatch_edge.outputs.sparkplug.device import Device, outputs
from milkwatch_edge.outputs.sparkplug.names import tag_names
from milkwatch_edge.outputs.sparkplug.session import Session
from milkwatch_edge.outputs.sparkplug.wire import Metric
from milkwatch_edge.store.history import Row

CHECKPOINT_SECONDS = 5.0


class Checkpoint(NamedTuple):
    """Once the session's first `messages` have come back, the broker has every reading up to `reading`."""

    messages: int
    reading: int


class Publisher:
    """Made when the first birth is due."""

    def __init__(self, session: Session, daemon: Daemon, bookmark: Bookmark) -> None:
        self._session, self._daemon, self._bookmark = session, daemon, bookmark
        self._lines = daemon.lines
        self._devices: dict[str, Device] = {}  # by instrument; one that has died is absent
        self._device_ids: dict[str, str] = {}
        self._checkpoint: Checkpoint | None = None
        self._checkpoint_at = time.monotonic()

    def turn(self) -> None:
        if self._session.birth_due | self._is_reshaped():
            self._births()
        self._confirm()
        if self._session.congested:
            return
        sending = self._send_rows(self._bookmark.old_rows(), Device.past)
        sending |= self._send_rows(self._bookmark.new_rows(), Device.reading)
        for name, device in list(self._devices.items()):
            silent = self._lines[name].silent  # read first, so that the nulls go out before the death
            if changes := device.changes():
                self._session.send("DDATA", self._device_ids[name], changes)
            if silent and name not in sending:
                self._device_death(name)

    def finish(self) -> None:
        """Learn what the broker has, if it answers quickly, so that the next run need not repeat it."""
        session, deadline = self._session, time.monotonic() + FAREWELL_SECONDS
        while session.echoes.waiting and not session.ended and time.monotonic() < deadline:
            session.connection.flush()
            session.receive(0.05)
        if session.echoes.returned == session.echoes.sent:
            self._bookmark.confirm(self._bookmark.sent)

    def _confirm(self) -> None:
        echoes, now = self._session.echoes, time.monotonic()
        if self._checkpoint and echoes.returned >= self._checkpoint.messages:
            self._bookmark.confirm(self._checkpoint.reading)
            self._checkpoint = None
        due = now - self._checkpoint_at > CHECKPOINT_SECONDS
        if due and self._bookmark.in_doubt and not self._checkpoint:
            self._checkpoint = Checkpoint(echoes.sent, self._bookmark.sent)
            self._checkpoint_at = now

    def _is_reshaped(self) -> bool:
        """Whether a reload has changed the devices or their metrics. A dead one declares its own at its birth."""
        before, self._lines = self._lines, self._daemon.lines
        if before is self._lines:
            return False
        return self._device_ids.keys() != self._lines.keys() or any(
            device.outputs != outputs(self._lines[name].instrument) for name, device in self._devices.items()
        )

    def _births(self) -> None:
        device_ids = tag_names(self._lines)
        for name in list(self._devices):
            if device_ids.get(name) != self._device_ids[name]:
                self._device_death(name)
        self._device_ids = device_ids
        self._session.birth()
        for name in self._lines:
            self._device_birth(name)

    def _device_birth(self, name: str) -> None:
        self._devices[name] = Device(self._lines[name])
        self._session.send("DBIRTH", self._device_ids[name], self._devices[name].birth())

    def _device_death(self, name: str) -> None:
        del self._devices[name]
        self._session.send("DDEATH", self._device_ids[name], ())

    def _send_rows(self, rows: list[Row], metrics: Callable[[Device, Row], list[Metric]]) -> set[str]:
        """Publish each row, after a birth if its device is dead. Gives the instruments that had any."""
        rows = [row for row in rows if row.instrument in self._lines]
        for row in rows:
            name = row.instrument
            if name not in self._devices:
                self._device_birth(name)
            self._session.send("DDATA", self._device_ids[name], metrics(self._devices[name], row))
        return {row.instrument for row in rows}
