"""What the node says in one session: births, then readings, the backlog and changes."""

import time
from collections.abc import Callable

from milkwatch_edge.daemon import Daemon
from milkwatch_edge.history import Row
from milkwatch_edge.link import FAREWELL_SECONDS
from milkwatch_edge.sparkplug.bookmark import Bookmark
from milkwatch_edge.sparkplug.device import Device, outputs
from milkwatch_edge.sparkplug.session import Session
from milkwatch_edge.sparkplug.wire import Metric

ASK_SECONDS = 5.0


class Publisher:
    """Made when the first birth is due."""

    def __init__(self, session: Session, daemon: Daemon, bookmark: Bookmark) -> None:
        self._session, self._daemon, self._bookmark = session, daemon, bookmark
        self._devices: dict[str, Device] = {}
        self._lines = daemon.lines
        self._asked: int | None = None
        self._asked_at = time.monotonic()

    def turn(self) -> None:
        if self._session.birth_due | self._is_reshaped():
            self._births()
        self._confirm()
        if self._session.connection.congested:
            return
        self._send_rows(self._bookmark.old_rows(), Device.past)
        self._send_rows(self._bookmark.new_rows(), Device.reading)
        for name, device in self._devices.items():
            if changes := device.changes():
                self._session.send("DDATA", name, changes)
        due = time.monotonic() - self._asked_at > ASK_SECONDS
        if due and self._bookmark.in_doubt and not self._session.asking:
            self._ask()

    def finish(self) -> None:
        """Learn what the broker has, if it answers quickly, so that the next run need not repeat it."""
        session, deadline = self._session, time.monotonic() + FAREWELL_SECONDS
        for last in (False, True):
            while session.asking and not session.ended and time.monotonic() < deadline:
                session.connection.flush()
                session.receive(0.05)
            self._confirm()
            if not (last or session.asking or session.ended):
                self._ask()

    def _ask(self) -> None:
        self._asked, self._asked_at = self._bookmark.sent, time.monotonic()
        self._session.ask()

    def _confirm(self) -> None:
        if self._asked is not None and not self._session.asking:
            self._bookmark.confirm(self._asked)
            self._asked = None

    def _is_reshaped(self) -> bool:
        """Whether a reload has changed the devices or their metrics."""
        before, self._lines = self._lines, self._daemon.lines
        if before is self._lines:
            return False
        declared = {name: device.outputs for name, device in self._devices.items()}
        return declared != {name: outputs(line.instrument) for name, line in self._lines.items()}

    def _births(self) -> None:
        for name in self._devices.keys() - self._lines.keys():
            self._session.send("DDEATH", name, ())
        self._session.birth()
        self._devices = {name: Device(line) for name, line in self._lines.items()}
        for name, device in self._devices.items():
            self._session.send("DBIRTH", name, device.birth())

    def _send_rows(self, rows: list[Row], metrics: Callable[[Device, Row], list[Metric]]) -> None:
        for row in rows:
            if device := self._devices.get(row.instrument):
                self._session.send("DDATA", row.instrument, metrics(device, row))
