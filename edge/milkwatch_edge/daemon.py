"""The loop: take what has arrived, assess it, commit once, acknowledge, and publish from the store."""

import logging
import sqlite3
import time

from milkwatch_edge.batch import assess_batch
from milkwatch_edge.connection import Accepted, Answer, Message
from milkwatch_edge.courier import Courier
from milkwatch_edge.link import CaughtUp, Link
from milkwatch_edge.metrics import Metrics
from milkwatch_edge.plant import Instrument, Plant
from milkwatch_edge.receipts import Receipts
from milkwatch_edge.result import Result
from milkwatch_edge.state import Spectrum, State, step
from milkwatch_edge.store import Store

log = logging.getLogger(__name__)

TURN_SECONDS = 0.2
HELD_UP_SECONDS = 5.0  # a turn this long has left messages waiting
STOP_SECONDS = 2.0
# Noting a delivery is not worth a sync of its own: at worst, a crash sends that result again.
TIDY_SECONDS, TIDY_DELIVERIES = 10.0, 2000
MOST_UNCOMMITTED = 10_000


class Daemon:
    def __init__(self, plant: Plant, store: Store, link: Link, metrics: Metrics) -> None:
        self._store, self._link, self._metrics = store, link, metrics
        self._inputs = plant.inputs()
        self._states = {
            each.name: State(**store.recall(f"state/{each.name}") or {}) for each in plant.instruments
        }
        self._receipts = Receipts(store.recall("receipts") or ())
        self._had_session = store.recall("session") == link.client_id
        self._courier: Courier | None = None
        self._unacknowledged: list[int] = []
        self._must_commit = self._store_failing = False
        self._committed_at = self._turned_at = time.monotonic()
        for each in plant.instruments:
            log.info("%s: model %s, spectra from %s", each.name, each.model.id, each.topics.spectrum)

    def turn(self) -> None:
        batch, waited = self._receive()
        if batch:
            self._assess(batch, waited)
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
        self._metrics.turned([message.arrived for _, message in batch], self._store.undelivered)

    def stop(self) -> None:
        """Deliver what can be delivered quickly. The rest is safe in the store, or at the broker."""
        deadline = time.monotonic() + STOP_SECONDS
        while self._courier and self._courier.busy and time.monotonic() < deadline:
            self.turn()
        self._commit()
        self._link.close()
        log.info("stopped, with %d results in the outbox", self._store.undelivered)

    def _receive(self) -> tuple[list[tuple[Instrument, Message]], list[bool]]:
        """The new spectrum messages, and whether each had waited at the broker."""
        batch, waited = [], []
        for notice in self._link.poll(TURN_SECONDS):
            self._notice_hold_up()
            if isinstance(notice, Message):
                if instrument := self._admit(notice):
                    batch.append((instrument, notice))
                    waited.append(self._link.behind)
            elif isinstance(notice, Answer):
                assert self._courier
                self._receipts.confirm(self._courier.answered(notice))
            elif isinstance(notice, CaughtUp):
                self._receipts.expect_no_more()
            elif isinstance(notice, Accepted):
                self._connected(notice.session_present)
            else:  # these packet identifiers mean nothing on the next connection
                self._courier = None
                self._unacknowledged.clear()
                self._receipts.expect_redeliveries()
        self._notice_hold_up()
        return batch, waited

    def _notice_hold_up(self) -> None:
        before, self._turned_at = self._turned_at, time.monotonic()
        if self._turned_at - before > HELD_UP_SECONDS:
            self._link.fall_behind()

    def _connected(self, session_present: bool) -> None:
        assert self._link.connection
        self._courier = Courier(self._store, self._link.connection, self._metrics)
        if not session_present:
            if self._had_session:
                log.error("the broker has lost our session, and with it any spectra sent while we were away")
                self._metrics.lost_sessions.inc()
            self._receipts.expect_no_more()
        if not (session_present and self._had_session):
            self._store.remember("session", self._link.client_id)
            self._had_session = self._must_commit = True

    def _admit(self, message: Message) -> Instrument | None:
        """The instrument, if this is a new spectrum. Every message is acknowledged, whatever it is."""
        if message.qos:
            self._unacknowledged.append(message.mid)
        if not (instrument := self._inputs.get(message.topic)):
            if message.topic != self._link.status_topic and self._link.connection:
                log.warning("unsubscribing from %r, which is no longer in the config", message.topic)
                self._link.connection.unsubscribe(message.topic)
                self._metrics.skipped("unknown_topic")
        elif message.retain:  # sent because we subscribed, not because it was measured
            self._metrics.skipped("retained")
        elif not self._receipts.admit(message, self._store.last + 1):
            self._metrics.skipped("redelivered")
        elif not message.qos and self._store.uncommitted_letters >= MOST_UNCOMMITTED:
            self._metrics.skipped("store_failing")
        else:
            if not message.qos:
                self._metrics.unqueued(instrument)
            return instrument
        return None

    def _assess(self, batch: list[tuple[Instrument, Message]], waited: list[bool]) -> None:
        store, results = self._store, []
        for (instrument, message), late, assessed in zip(batch, waited, assess_batch(batch), strict=True):
            before = self._states[instrument.name]
            state, outputs = step(
                before, Spectrum(instrument, store.new_uid(), message.received, late, *assessed)
            )
            if state is not before:
                self._states[instrument.name] = state
                store.remember(f"state/{instrument.name}", state)
            for output in outputs:
                if isinstance(output, Result):
                    store.post(instrument.topics.result, output.encode())
                    results.append(output)
                else:
                    log.warning(
                        "%s: there is a gap in `seq`; readings were lost on the way here", instrument.name
                    )
                    self._metrics.missed(instrument, output.missed)
        self._metrics.assessed(results)
        self._must_commit = True

    def _commit_is_due(self) -> bool:
        if self._must_commit:
            return True
        deliveries = self._store.uncommitted_deliveries
        return deliveries >= (1 if time.monotonic() - self._committed_at > TIDY_SECONDS else TIDY_DELIVERIES)

    def _commit(self) -> None:
        self._store.remember("receipts", self._receipts.stored())
        try:
            self._store.commit()
        except sqlite3.Error as error:
            log.error("cannot write to the store: %s; spectra wait at the broker until that is mended", error)
            self._store_failing = self._must_commit = True
        else:
            if self._store_failing:
                log.info("the store can be written again")
                self._link.fall_behind()
            self._store_failing = self._must_commit = False
            self._committed_at = time.monotonic()
        self._metrics.store_failing.set(self._store_failing)
