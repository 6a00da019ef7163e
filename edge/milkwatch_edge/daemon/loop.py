"""The loop: take what has arrived, assess it, commit once, acknowledge, and publish from the store."""

import logging
import sqlite3
import time
from itertools import groupby

from milkwatch_edge.daemon.reload import Reloader, audit_changes
from milkwatch_edge.errors import InputError
from milkwatch_edge.lines.line import Line
from milkwatch_edge.mqtt.connection import BATCH, Accepted, Answer, Connection, Message
from milkwatch_edge.mqtt.link import CaughtUp, Dropped, Link
from milkwatch_edge.outputs.metrics import Metrics
from milkwatch_edge.outputs.mqtt import Courier
from milkwatch_edge.readings.assess import assess_batch
from milkwatch_edge.readings.current import EXPIRY_SECONDS
from milkwatch_edge.readings.plant import Plant
from milkwatch_edge.store.store import Store, Unwritable

log = logging.getLogger(__name__)

TURN_SECONDS = 0.2
HELD_UP_SECONDS = 5.0  # a turn this long has left messages waiting
STOP_SECONDS = 2.0
# Noting a delivery is not worth a sync of its own: at worst, a crash sends that result again.
TIDY_SECONDS, TIDY_DELIVERIES = 10.0, 2000
MOST_UNCOMMITTED = 10_000  # results that a failing store holds in memory, if they came at QoS 0
MOST_UNACKNOWLEDGED = 2 * BATCH  # the same at QoS 1: Mosquitto 2.0.11 sends far more than it was asked to
HEARTBEATS = 1 << 15  # it fits a PLC's 16-bit integer
PRUNE_SECONDS = 600.0  # a quiet line's history must age too


class Daemon:
    """`plant` and `lines` are replaced whole at a reload, so other threads can read them."""

    def __init__(self, plant: Plant, store: Store, link: Link, metrics: Metrics) -> None:
        self._store, self._link, self._metrics = store, link, metrics
        self._receipts = store.receipts
        self._had_session = store.recall("session") == link.client_id
        self._courier: Courier | None = None
        self._unacknowledged: list[int] = []
        self.store_failing = False
        self._deferring = False  # leaving messages unread, for the broker to deliver on a new connection
        self._committed_at = self.turned_at = time.monotonic()
        self._shown_at, self._heartbeat = 0.0, 0
        self.lines: dict[str, Line] = {}
        self._take(plant)

    @property
    def connected(self) -> bool:
        return self._courier is not None

    @property
    def subscribed(self) -> bool:
        """False if the broker has refused both spectrum topics of some instrument."""
        topics = (each.topics for each in self.plant.instruments)
        return not any({each.spectrum, each.spectrum_f32} <= self._link.refused for each in topics)

    @property
    def undelivered(self) -> int:
        return self._store.undelivered

    def reload(self, reloader: Reloader) -> None:
        try:
            if not (plant := reloader.poll(self.plant)):
                return
        except InputError as error:
            log.error("the reload is refused, and the daemon goes on as it was: %s", error)
            self._store.history.audit(None, "reload refused", str(error)[:1000])
            plant, self._must_commit = None, True
        else:
            self._take(plant)
            self._link.take(plant)
        self._metrics.reloads.labels("taken" if plant else "refused").inc()
        self._metrics.reload_refused.set(not plant)

    def _take(self, plant: Plant) -> None:
        audit_changes(plant, self._store)
        for each in plant.instruments:
            if each.name in self.lines:
                self.lines[each.name].take(each)
        for name in self.lines.keys() - {each.name for each in plant.instruments}:
            self.lines[name].expect_states_on(None)
        self.lines = {
            each.name: self.lines.get(each.name) or Line(each, self._store) for each in plant.instruments
        }
        self._inputs = {
            topic: [self.lines[name] for name in names] for topic, names in plant.inputs().items()
        }
        self.plant, self._store.history.limits, self._must_commit = plant, plant.config.history, True
        for place, model in plant.models().items():
            log.info("%s: model %s", place, model)

    def turn(self) -> None:
        arrivals = self._handle(self._receive())
        if self._commit_is_due():
            self._commit()
        if connection := self._link.connection:
            if not self._must_commit:
                for mid in self._unacknowledged:
                    connection.acknowledge(mid)
                self._unacknowledged.clear()
            if self._courier:
                self._courier.send()
            connection.flush()
            if self._courier:
                self._show_current(connection)
                connection.flush()
                if self._deferring and not (self._must_commit or self._courier.busy):
                    connection.disconnect()
        self._metrics.turned(arrivals, self._store.undelivered)
        self._store.fold_log()

    def stop(self) -> None:
        """Deliver what can be delivered quickly. The rest is safe in the store, or at the broker."""
        deadline = time.monotonic() + STOP_SECONDS
        while self._courier and self._courier.busy and time.monotonic() < deadline:
            self.turn()
        self._commit()
        log.info("stopped, with %d results in the outbox", self._store.undelivered)

    def _receive(self) -> list[tuple[Message, bool]]:
        """The new messages, and whether each had waited at the broker."""
        batch = []
        for notice in self._link.poll(TURN_SECONDS):
            self._notice_hold_up()
            if isinstance(notice, Message):
                if self._admit(notice):
                    batch.append((notice, self._link.behind))
            elif isinstance(notice, Answer):
                assert self._courier
                self._receipts.confirm(self._courier.answered(notice))
            elif isinstance(notice, CaughtUp):
                if not (self._deferring or self.store_failing):  # or the broker may be holding some back
                    self._receipts.expect_no_more()
            elif isinstance(notice, Accepted):
                self._connected(notice.session_present)
            elif isinstance(notice, Dropped):
                self._count_drops(notice.total)
            else:  # these packet identifiers mean nothing on the next connection
                self._courier, self._deferring = None, False
                self._unacknowledged.clear()
                self._receipts.expect_redeliveries()
        self._notice_hold_up()
        return batch

    def _notice_hold_up(self) -> None:
        before, self.turned_at = self.turned_at, time.monotonic()
        if self.turned_at - before > HELD_UP_SECONDS:
            self._link.fall_behind()

    def _count_drops(self, total: int) -> None:
        """The total is stored, as most drops happen while the daemon is away. It falls if the broker restarts."""
        before = self._store.recall("broker drops") or 0
        self._store.remember("broker drops", total)
        if new := total - before if total >= before else total:
            log.error("the broker has dropped messages from a full queue; its own log names the client")
            self._metrics.broker_drops.inc(new)

    def _connected(self, session_present: bool) -> None:
        assert self._link.connection
        self._courier = Courier(self._store, self._link.connection, self._metrics)
        if not session_present:
            if self._had_session:
                log.error("the broker has lost our session, and with it any spectra sent while we were away")
                self._metrics.lost_sessions.inc()
            self._receipts.expect_no_more()
            for line in self.lines.values():
                line.expect_states_on(None)
        if not (session_present and self._had_session):
            self._store.remember("session", self._link.client_id)
            self._had_session = self._must_commit = True

    def _admit(self, message: Message) -> bool:
        """Whether this is a new message for some line. Unless it is deferred, it will be acknowledged."""
        if message.qos:
            self._deferring |= self.store_failing and len(self._unacknowledged) >= MOST_UNACKNOWLEDGED
            if self._deferring:
                return False
            self._unacknowledged.append(message.mid)
        if not (lines := self._inputs.get(message.topic)):
            if message.topic != self._link.status_topic and self._link.connection:
                log.warning("unsubscribing from %r, which the config does not have", message.topic)
                self._link.connection.unsubscribe(message.topic)
                self._metrics.skipped("unknown_topic")
        elif message.retain and message.topic != lines[0].instrument.topics.state:
            self._metrics.skipped("retained")  # sent because we subscribed, not because it is new
        elif not self._receipts.admit(message, self._store.last + 1):
            self._metrics.skipped("redelivered")
        elif not message.qos and self._store.uncommitted_letters >= MOST_UNCOMMITTED:
            self._metrics.skipped("store_failing")
        else:
            return True
        return False

    def _handle(self, batch: list[tuple[Message, bool]]) -> list[float]:
        """In order of arrival, with each run of spectra assessed together. Gives the spectra's arrival times."""
        arrivals = []
        for are_spectra, run in groupby(batch, lambda each: self._is_spectrum(each[0])):
            if are_spectra:
                spectra = [(self._inputs[message.topic][0], message, waited) for message, waited in run]
                verdicts = assess_batch(
                    [(line.instrument, line.state, message) for line, message, _ in spectra]
                )
                for (line, message, waited), assessed in zip(spectra, verdicts, strict=True):
                    line.spectrum(message, waited, assessed)
                    arrivals.append(message.arrived)
            else:
                for message, _ in run:
                    self._take_notice(message)
            self._must_commit = True
        return arrivals

    def _is_spectrum(self, message: Message) -> bool:
        topics = self._inputs[message.topic][0].instrument.topics
        return message.topic not in (topics.state, topics.reference)

    def _take_notice(self, message: Message) -> None:
        for line in self._inputs[message.topic]:
            try:
                (line.switch if message.topic == line.instrument.topics.state else line.reference)(message)
            except sqlite3.Error:  # no fault of the message, which the broker must deliver again
                raise
            except Exception:  # it would meet the same message after every restart
                log.exception("%s: cannot use a message on %r", line.name, message.topic)

    def _show_current(self, connection: Connection) -> None:
        if (now := time.monotonic()) >= self._shown_at + 1 and not connection.congested:
            self._shown_at, self._heartbeat = now, (self._heartbeat + 1) % HEARTBEATS
            for line in self.lines.values():
                line.log_alarms()
                payload = line.current().encode(self._heartbeat, time.time())
                connection.show(line.instrument.topics.current, payload, EXPIRY_SECONDS)

    def _commit_is_due(self) -> bool:
        pause = TURN_SECONDS if self._store.history.overdue else PRUNE_SECONDS
        if self._must_commit or time.monotonic() - self._committed_at > pause:
            return True
        deliveries = self._store.uncommitted_deliveries
        return deliveries >= (1 if time.monotonic() - self._committed_at > TIDY_SECONDS else TIDY_DELIVERIES)

    def _commit(self) -> None:
        times_full = self._store.times_full
        try:
            self._store.commit()
        except Unwritable as error:
            log.error("cannot write to the store: %s; spectra wait at the broker until that is mended", error)
            self.store_failing = self._must_commit = True
        else:
            if self.store_failing:
                log.info("the store can be written again")
                self._link.fall_behind()
            self.store_failing = self._must_commit = False
            self._committed_at = time.monotonic()
        self._metrics.store_failing.set(self.store_failing)
        self._metrics.disk_full.inc(self._store.times_full - times_full)
