"""The Sparkplug output: an edge node on a connection of its own, and what it publishes in each session."""

import logging
import time
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from milkwatch_edge.interfaces import Context, Output
from milkwatch_edge.lines.snapshot import LineSnapshot
from milkwatch_edge.mqtt.connection import Connection, Connector
from milkwatch_edge.outputs.sparkplug.device import Device, columns, tag_names
from milkwatch_edge.outputs.sparkplug.session import WRAP, Identity, Session
from milkwatch_edge.store.history import Record
from milkwatch_edge.store.schema import StoreError, Unwritable
from milkwatch_edge.store.store import Cursor

log = logging.getLogger(__name__)

BD_SEQ = "sparkplug/next bdSeq"
CURSOR = "sparkplug/delivered"
# Each CONNECT costs a sync, so refused ones are spaced out.
RETRY_SECONDS = 0.5
LONGEST_RETRY_SECONDS = 30.0
CHECKPOINT_SECONDS = 5.0
# A broker finds a host dead only after 1.5 of its keepalives, and what it was sent meanwhile is lost.
HOST_DOUBT_SECONDS = 90.0
NEW_READINGS = 256  # in one cycle
REPLAYED_READINGS = 64


class SparkplugOutput(Output):
    """The edge node, with a device for each instrument."""

    def __init__(self, context: Context) -> None:
        config = context.plant.config.sparkplug
        assert config
        self._context = context
        self._client_id = f"{context.link.client_id}-sparkplug"
        self._cursor = context.store.cursor(CURSOR)
        bd_seq = context.store.get(BD_SEQ) or 0
        self._next = Identity(config.group, config.node or context.node, config.primary_host, bd_seq)
        self._connector = Connector(self._connect)
        self._session: Session | None = None
        self._publisher: Publisher | None = None
        self._retry_seconds = RETRY_SECONDS
        context.metrics.gauge(
            "sparkplug_online", "1 while the node is born and its messages come back.", self._is_online
        )
        context.on_close.callback(self._close)

    @property
    def busy(self) -> bool:
        return bool(self._session and self._session.echoes.waiting)

    def publish(self) -> None:
        if not (session := self._session or self._start_session()):
            return
        session.receive()
        if not session.ended:
            try:
                self._publish(session)
            except StoreError:
                raise
            except Exception:  # the readings matter more than this copy, which the next session replays
                log.exception("Sparkplug: cannot publish")
                session.leave("publishing failed")
            session.connection.flush()
        if session.ended:
            longer = min(2 * self._retry_seconds, LONGEST_RETRY_SECONDS)
            self._retry_seconds = RETRY_SECONDS if session.born else longer
            self._retry_later(session.ended)

    def _is_online(self) -> bool:
        return bool((session := self._session) and session.online)

    def _publish(self, session: Session) -> None:
        # While the store fails, the history does not yet hold all that the backlog must cover.
        if not self._publisher and session.birth_due and not self._context.store.failing:
            progress = Progress(self._cursor, has_host=bool(self._next.primary_host))
            self._publisher = Publisher(session, progress)
        if self._publisher:
            self._publisher.publish(self._context.snapshot.lines)

    def _connect(self) -> Connection:
        plant = self._context.plant
        return Connection(
            plant.config.mqtt, plant.credentials, self._client_id, will=self._next.death(), clean=True
        )

    def _start_session(self) -> Session | None:
        """CONNECT leaves with the first flush, so `bdSeq` is on the disk before it, and rises only if it is sent."""
        try:
            connection = self._connector.poll()
        except OSError as error:
            self._retry_later(str(error))
            return None
        if not connection:
            return None
        following = self._next._replace(bd_seq=(self._next.bd_seq + 1) % WRAP)
        try:
            self._context.store.put(BD_SEQ, following.bd_seq)
            self._context.store.commit()
        except Unwritable as error:
            connection.drop()
            self._retry_later(f"cannot store bdSeq: {error}")
            return None
        self._session = Session(connection, self._next)
        self._next = following
        connection.flush()
        return self._session

    def _retry_later(self, reason: str) -> None:
        log.warning("Sparkplug: offline: %s; trying again", reason)
        self._session = self._publisher = None
        self._connector.pause(self._retry_seconds)

    def _close(self) -> None:
        if self._publisher:
            self._publisher.finish()
        if self._session and not self._session.ended:
            self._session.leave("the daemon stops")


class Checkpoint(NamedTuple):
    """Once the session's first `messages` have come back, the broker has every reading up to `reading`."""

    messages: int
    reading: int


class Progress:
    """How far one session has read the history. The backlog is read beside the new readings, to hold none up."""

    def __init__(self, cursor: Cursor, *, has_host: bool) -> None:
        self._cursor = cursor
        self._doubt_seconds = HOST_DOUBT_SECONDS if has_host else 0.0
        self._replayed = cursor.position
        self._newest = self._backlog_end = cursor.history.last
        self._confirmed: deque[tuple[float, int]] = deque()  # when the broker was known to have each reading

    @property
    def sent(self) -> int:
        """Every reading up to this one has been handed out."""
        return self._replayed if self._replayed < self._backlog_end else self._newest

    @property
    def in_doubt(self) -> bool:
        return self._cursor.position < self.sent

    def new_readings(self) -> list[Record]:
        if records := self._cursor.read(NEW_READINGS, after=self._newest):
            self._newest = records[-1].number
        return records

    def old_readings(self) -> list[Record]:
        if self._replayed >= self._backlog_end:
            return []
        records = self._cursor.read(REPLAYED_READINGS, after=self._replayed)
        self._replayed = records[-1].number if records else self._backlog_end
        return [record for record in records if record.number <= self._backlog_end]

    def confirm(self, number: int) -> None:
        """The broker has every reading up to this one. The cursor follows once the host has outlived that."""
        now = time.monotonic()
        self._confirmed.append((now, number))
        while self._confirmed and now - self._confirmed[0][0] >= self._doubt_seconds:
            self._cursor.advance(self._confirmed.popleft()[1])


class Publisher:
    """The devices of one session. It is made when the first birth is due."""

    def __init__(self, session: Session, progress: Progress) -> None:
        self._session = session
        self._progress = progress
        self._lines: Mapping[str, LineSnapshot] = {}
        self._devices: dict[str, Device] = {}  # by instrument; one that has died is absent
        self._device_ids: dict[str, str] = {}
        self._checkpoint: Checkpoint | None = None
        self._checkpoint_at = time.monotonic()

    def publish(self, lines: Mapping[str, LineSnapshot]) -> None:
        reshaped = self._is_reshaped(lines)
        self._lines = lines
        if reshaped or self._session.birth_due:
            self._births()
        self._confirm()
        if self._session.congested:
            return
        sending = self._send(self._progress.old_readings(), historical=True)
        sending |= self._send(self._progress.new_readings(), historical=False)
        now = time.monotonic()  # read first, so that the nulls go out before a death
        for name, device in list(self._devices.items()):
            if changes := device.changes(lines[name]):
                self._session.send("DDATA", self._device_ids[name], changes)
            if lines[name].is_silent(now) and name not in sending:
                self._device_death(name)

    def finish(self) -> None:
        """Note what the broker is known to have, so that the next run need not repeat it."""
        if self._session.echoes.returned == self._session.echoes.sent:
            self._progress.confirm(self._progress.sent)

    def _confirm(self) -> None:
        echoes = self._session.echoes
        if self._checkpoint and echoes.returned >= self._checkpoint.messages:
            self._progress.confirm(self._checkpoint.reading)
            self._checkpoint = None
        now = time.monotonic()
        due = now - self._checkpoint_at > CHECKPOINT_SECONDS
        if due and self._progress.in_doubt and not self._checkpoint:
            self._checkpoint = Checkpoint(echoes.sent, self._progress.sent)
            self._checkpoint_at = now

    def _is_reshaped(self, lines: Mapping[str, LineSnapshot]) -> bool:
        """Whether a reload has changed the devices or their metrics. A dead one declares its own at its birth."""
        return lines.keys() != self._lines.keys() or any(
            lines[name].instrument is not self._lines[name].instrument
            and device.columns != columns(lines[name].instrument)
            for name, device in self._devices.items()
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

    def _device_birth(self, name: str) -> Device:
        device = self._devices[name] = Device(self._lines[name])
        self._session.send("DBIRTH", self._device_ids[name], device.birth(self._lines[name]))
        return device

    def _device_death(self, name: str) -> None:
        del self._devices[name]
        self._session.send("DDEATH", self._device_ids[name], ())

    def _send(self, records: list[Record], *, historical: bool) -> set[str]:
        """Publish each reading, after a birth if its device is dead. Gives the instruments that had any."""
        results = [record.result for record in records if record.result.instrument in self._lines]
        for result in results:
            name = result.instrument
            device = self._devices.get(name) or self._device_birth(name)
            metrics = device.historical(result) if historical else device.reading(result, self._lines[name])
            self._session.send("DDATA", self._device_ids[name], metrics)
        return {result.instrument for result in results}
