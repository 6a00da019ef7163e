"""The Sparkplug edge node. The main loop turns it after the daemon, and it never waits for the network."""

import logging
import sqlite3
import threading
import time
from concurrent.futures import Future

from prometheus_client import CollectorRegistry, Gauge

from milkwatch_edge.config import SparkplugConfig
from milkwatch_edge.daemon.loop import Daemon
from milkwatch_edge.mqtt.connection import Connection
from milkwatch_edge.outputs.sparkplug.bookmark import Bookmark, delivered
from milkwatch_edge.outputs.sparkplug.publisher import Publisher
from milkwatch_edge.outputs.sparkplug.session import WRAP, Identity, Session
from milkwatch_edge.store.store import Store, Unwritable

log = logging.getLogger(__name__)

BD_SEQ = "sparkplug/next bdSeq"
RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.5, 30.0  # each CONNECT costs a sync, so refused ones are spaced out


class Node:
    """Keeps a session going, on a connection of its own."""

    def __init__(
        self,
        config: SparkplugConfig,
        name: str,
        client_id: str,
        daemon: Daemon,
        store: Store,
        registry: CollectorRegistry,
    ) -> None:
        self._daemon, self._store, self._client_id = daemon, store, f"{client_id}-sparkplug"
        self._next = Identity(
            config.group, config.node or name, config.primary_host, store.recall(BD_SEQ) or 0
        )
        self._dialling: Future[Connection] | None = None
        self._session: Session | None = None
        self._publisher: Publisher | None = None
        self._retry_at, self._pause = 0.0, RETRY_SECONDS
        store.history.owed_after = delivered(store)  # however long the host takes to appear
        online = Gauge(
            "milkwatch_sparkplug_online",
            "1 while the node is born and its messages come back.",
            registry=registry,
        )
        online.set_function(lambda: bool((session := self._session) and session.online))

    def turn(self) -> None:
        if not (session := self._session or self._connect()):
            return
        session.receive()
        if not session.ended:
            try:
                self._publish(session)
            except sqlite3.Error:
                raise
            except Exception:  # the readings matter more than this copy, which the next session replays
                log.exception("Sparkplug: cannot publish")
                session.leave("publishing failed")
            session.connection.flush()
        if session.ended:
            self._pause = RETRY_SECONDS if session.born else min(2 * self._pause, LONGEST_RETRY_SECONDS)
            self._lost(session.ended)

    def stop(self) -> None:
        """Before the daemon stops, since its last commit keeps the bookmark."""
        if self._publisher:
            self._publisher.finish()
        if self._session and not self._session.ended:
            self._session.leave("the daemon stops")

    def _publish(self, session: Session) -> None:
        # While the store fails, the history does not yet hold all that the backlog must cover.
        if not self._publisher and session.birth_due and not self._daemon.store_failing:
            bookmark = Bookmark(self._store, has_host=bool(self._next.primary_host))
            self._publisher = Publisher(session, self._daemon, bookmark)
        if self._publisher:
            self._publisher.turn()

    def _connect(self) -> Session | None:
        """CONNECT leaves with the first flush, so `bdSeq` is on the disk before it, and rises only if it is sent."""
        if not self._dialling and time.monotonic() >= self._retry_at:
            self._dialling = Future()
            threading.Thread(target=self._dial, args=[self._dialling], name="sparkplug", daemon=True).start()
        if not (self._dialling and self._dialling.done()):
            return None
        dialled, self._dialling = self._dialling, None
        if error := dialled.exception():
            self._lost(str(error))
            return None
        following = self._next._replace(bd_seq=(self._next.bd_seq + 1) % WRAP)
        try:
            self._store.remember(BD_SEQ, following.bd_seq)
            self._store.commit()
        except Unwritable as error:
            dialled.result().drop()
            self._lost(f"cannot store bdSeq: {error}")
            return None
        self._session, self._next = Session(dialled.result(), self._next), following
        self._session.connection.flush()
        return self._session

    def _dial(self, outcome: Future[Connection]) -> None:
        """On a thread: looking up a name, connecting and the TLS handshake can each hang."""
        plant, will = self._daemon.plant, self._next.death()
        try:
            outcome.set_result(
                Connection(plant.config.mqtt, plant.credentials, self._client_id, will, clean=True)
            )
        except Exception as error:
            outcome.set_exception(error)

    def _lost(self, reason: str) -> None:
        log.warning("Sparkplug: offline: %s; trying again", reason)
        self._session = self._publisher = None
        self._retry_at = time.monotonic() + self._pause
