"""The Sparkplug output: an edge node that keeps a session going, on a connection of its own."""

import logging

from milkwatch_edge.interfaces import Context, Output
from milkwatch_edge.mqtt.connection import Connection, Connector
from milkwatch_edge.outputs.sparkplug.publisher import Progress, Publisher
from milkwatch_edge.outputs.sparkplug.session import WRAP, Identity, Session
from milkwatch_edge.store.schema import StoreError, Unwritable

log = logging.getLogger(__name__)

BD_SEQ = "sparkplug/next bdSeq"
CURSOR = "sparkplug/delivered"
# Each CONNECT costs a sync, so refused ones are spaced out.
RETRY_SECONDS = 0.5
LONGEST_RETRY_SECONDS = 30.0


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
        online = context.metrics.gauge(
            "sparkplug_online", "1 while the node is born and its messages come back."
        )
        online.set_function(lambda: bool((session := self._session) and session.online))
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
            self._retry_seconds = (
                RETRY_SECONDS if session.born else min(2 * self._retry_seconds, LONGEST_RETRY_SECONDS)
            )
            self._retry_later(session.ended)

    def _publish(self, session: Session) -> None:
        # While the store fails, the history does not yet hold all that the backlog must cover.
        if not self._publisher and session.birth_due and not self._context.store.failing:
            self._publisher = Publisher(
                session, Progress(self._cursor, has_host=bool(self._next.primary_host))
            )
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
