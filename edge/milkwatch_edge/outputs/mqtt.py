"""The MQTT output: each result through the outbox, and each line's present value once a second."""

import logging
import math
import time
from collections.abc import Sequence

import orjson
from prometheus_client import Counter

from milkwatch_edge.formats.times import format_time
from milkwatch_edge.interfaces import Context, Output
from milkwatch_edge.lines.snapshot import LineSnapshot
from milkwatch_edge.mqtt.connection import Connection, PubAck
from milkwatch_edge.store.history import Record
from milkwatch_edge.store.store import OutboxMessage, Store

log = logging.getLogger(__name__)

RETRY_SECONDS = 2.0
HEADER_BYTES = 10  # the most that a PUBLISH packet adds to its topic and payload
KEPT_FOR_STATUS = 2  # places in the broker's window
EXPIRY_SECONDS = 10  # of `current`
HEARTBEATS = 1 << 15  # it fits a PLC's 16-bit integer


class MqttOutput(Output):
    """The topics `result` and `current`.

    Results go through the outbox and not a cursor, so that neither the history's limits nor a reload can drop one.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._link = context.link
        self._publisher: OutboxPublisher | None = None
        self._current_at = 0.0
        self._heartbeat = 0
        self._refusals = context.metrics.counter(
            "refused_publishes", "Times that the broker did not take a result."
        )

    @property
    def busy(self) -> bool:
        return bool(self._publisher and self._publisher.in_flight)

    def enqueue(self, records: Sequence[Record]) -> None:
        instruments = self._context.plant.instruments
        for record in records:
            self._context.store.enqueue(instruments[record.result.instrument].topics.result, record.json)

    def publish(self) -> None:
        link = self._link
        if self._publisher:
            for puback in link.pubacks:
                self._publisher.handle(puback)
        link.pubacks.clear()
        if not (link.connection and link.connected):
            self._publisher = None
            return
        if not self._publisher:
            self._publisher = OutboxPublisher(self._context.store, link.connection, self._refusals)
        self._publisher.publish()
        link.connection.flush()
        if (now := time.monotonic()) >= self._current_at + 1 and not link.connection.congested:
            self._current_at = now
            self._heartbeat = (self._heartbeat + 1) % HEARTBEATS
            for line in self._context.snapshot.lines.values():
                topic = line.instrument.topics.current
                payload = current_message(line, now=now, heartbeat=self._heartbeat)
                link.connection.publish_qos_0(topic, payload, retain_seconds=EXPIRY_SECONDS)
            link.connection.flush()


def current_message(line: LineSnapshot, *, now: float, heartbeat: int) -> bytes:
    """A line's present value as flat JSON, for SCADA tags."""
    current = line.current(now)
    fields: dict[str, object] = {
        "time": None if current.time is None else format_time(round(current.time, 3)),
        "age": None if current.age is None else round(current.age, 1),
        "expires": format_time(round(time.time() + EXPIRY_SECONDS, 3)),
        "heartbeat": heartbeat,
        "quality": current.quality,
        "reasons": ";".join(current.reasons),
        "alarms": ";".join(current.alarms),
        "product": line.state.present_product,
    }
    for name, interval in current.intervals.items():
        fields[f"{name}_low"], fields[f"{name}_high"] = interval or (None, None)
    values = {f"value_{name}" if name in fields else name: value for name, value in current.values.items()}
    return orjson.dumps(values | fields)


class OutboxPublisher:
    """Publishes the outbox in order on one connection, with no more in flight than the broker allows.

    A rejected message stays in the store and holds up its own topic only. Only that topic's oldest message is
    retried, so later ones cannot overtake it.
    """

    def __init__(self, store: Store, connection: Connection, refusals: Counter) -> None:
        self.in_flight: dict[int, OutboxMessage] = {}  # by packet identifier
        self._store = store
        self._connection = connection
        self._refusals = refusals
        self._after = 0  # the number up to which the outbox has been read
        self._rejected: dict[str, OutboxMessage] = {}  # the oldest of each topic, the longest untried first
        self._topic_reopened = False
        self._retry_at = math.inf

    def publish(self) -> None:
        """Publish as much as the window has room for."""
        window = max(1, self._connection.window - KEPT_FOR_STATUS)
        if self._topic_reopened or time.monotonic() >= self._retry_at:
            if self.in_flight:  # their answers come first, or a second pass would send them twice
                return
            if self._topic_reopened:
                self._topic_reopened = False
                self._after = 0
            else:
                self._retry(list(self._rejected)[:window])
        while self._after < self._store.last_message and (room := window - len(self.in_flight)):
            messages = self._store.outbox(self._after, room, except_topics=self._rejected)
            self._after = messages[-1].number if len(messages) == room else self._store.last_message
            for message in messages:
                self._publish(message)

    def handle(self, puback: PubAck) -> None:
        message = self.in_flight.pop(puback.packet_id)
        if puback.refusal:
            self._report(message, puback.refusal)
            self._rejected.setdefault(message.topic, message)
            self._retry_at = min(self._retry_at, time.monotonic() + RETRY_SECONDS)
        else:
            self._store.mark_delivered(message)
            if self._rejected.get(message.topic) is message:
                del self._rejected[message.topic]
                self._topic_reopened = True

    def _retry(self, topics: list[str]) -> None:
        self._retry_at = time.monotonic() + RETRY_SECONDS if topics else math.inf
        for topic in topics:
            self._rejected[topic] = self._rejected.pop(topic)
            self._publish(self._rejected[topic])

    def _publish(self, message: OutboxMessage) -> None:
        size = len(message.topic.encode()) + len(message.payload) + HEADER_BYTES
        if size > self._connection.largest_packet:
            self._report(message, "it is over the broker's packet size limit")  # it would hang up
        else:
            self.in_flight[self._connection.publish(message.topic, message.payload)] = message

    def _report(self, message: OutboxMessage, reason: str) -> None:
        log.error(
            "the broker does not take a result on %r: %s; it stays in the outbox", message.topic, reason
        )
        self._refusals.inc()
