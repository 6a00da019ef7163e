"""The daemon's session with the broker: reconnecting, subscribing, the status topic, and where the backlog ends.

The daemon subscribes to its own status. The status that it publishes on connecting joins the end of
the broker's queue, so whatever arrives before it has been waiting there.

It also subscribes to Mosquitto's count of dropped messages: at QoS 0, so that none is queued, and only after the
backlog, since a full queue would drop that too. A broker is free to refuse it.
"""

import logging
import math
import re
import secrets
import select
import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import orjson

from milkwatch_edge.config import MqttConfig
from milkwatch_edge.metrics import Metrics
from milkwatch_edge.mqtt.connection import Closed, ConnAck, Connection, Connector, Message, PubAck, SubAck
from milkwatch_edge.mqtt.credentials import Credentials
from milkwatch_edge.store.store import Store

log = logging.getLogger(__name__)

DROPS_TOPIC = "$SYS/broker/publish/messages/dropped"
RETRY_SECONDS = 0.5
CONNECTING_SECONDS = 0.005  # between looks at an attempt to connect
REPEAT_STATUS_SECONDS = 1.0
CLOSE_SECONDS = 1.0
TAKEOVER_SECONDS = 1.0  # two daemons with one client id take the connection from each other this often


class CaughtUp(NamedTuple):
    """Everything that was waiting at the broker has arrived."""


class Link:
    """A persistent session, over one connection after another. Call `reconfigure` before the first `poll`."""

    def __init__(self, config: MqttConfig, node: str, store: Store, metrics: Metrics) -> None:
        self.client_id = config.client_id or f"milkwatch-{node}"
        self.status_topic = f"milkwatch/edge/{node}/status"
        self.connection: Connection | None = None
        self.behind = False  # whether a message that arrives now has been waiting at the broker
        self.refused: set[str] = set()  # the topics whose subscription the broker refused
        self.pubacks: list[PubAck] = []  # the answers to results, which the MQTT output reads and clears
        self._config = config
        self._node = node
        self._store = store
        self._connector = Connector(self._connect)
        self._subscribing: deque[list[str]] = deque()  # the topics of each SUBSCRIBE that is not yet answered
        self._may_ask_drops = True
        self._asked_drops = self._announced = False
        self._accepted_at = -math.inf
        self._heard_at = 0.0  # when the latest message other than the status came
        self._offline = orjson.dumps({"state": "offline", "node": node})
        self._online = b""  # the latest status; empty until subscribed
        self._status_sent: dict[int, float] = {}  # when each unanswered status was sent, by packet identifier
        self._status_sent_at = 0.0
        self._status_answers = 0

        metrics.gauge("broker_connected", "1 while connected to the broker.", lambda: self.connected)
        metrics.gauge(
            "refused_subscriptions", "Topics the broker would not subscribe to.", lambda: len(self.refused)
        )
        self._lost_sessions = metrics.counter(
            "lost_sessions", "Times that the broker had forgotten the session."
        )
        self._drops = metrics.counter(
            "broker_drops", "Messages that the broker dropped, for any of its clients."
        )

    @property
    def connected(self) -> bool:
        return self._accepted_at > -math.inf

    def reconfigure(
        self, credentials: Credentials, *, topics: list[str], added: list[str], models: Mapping[str, str]
    ) -> None:
        """Subscribe to `topics` on each connection, and to those `added` now. The status names the `models`."""
        self._credentials = credentials
        self._topics = [*topics, self.status_topic]
        self._models = models
        if added and self.connected:
            self._subscribe(added)
        elif self._online:
            self._new_status()

    def prepare_wait(self, poll: select.poll) -> float:
        """Flush, and register the socket. Gives the most seconds that the caller may wait for it."""
        if not (connection := self.connection):
            return CONNECTING_SECONDS if self._connector.connecting else RETRY_SECONDS
        connection.flush()
        if connection.buffered:
            return 0.0
        poll.register(connection.socket, select.POLLIN | (select.POLLOUT if connection.congested else 0))
        return math.inf

    def poll(self) -> Iterator[Message | PubAck | ConnAck | CaughtUp | Closed]:
        """What has happened, in order, all of it on one connection. It never waits."""
        if not self.connection:
            try:
                self.connection = self._connector.poll()
            except OSError as error:
                self._closed(Closed(str(error)))
            return
        for packet in self.connection.receive():
            if isinstance(packet, SubAck):
                self._subscribed(packet)
                continue
            if isinstance(packet, Message) and packet.topic == DROPS_TOPIC:
                self._count_drops(packet.payload)
                continue
            if isinstance(packet, ConnAck):
                self._accepted(packet)
            elif isinstance(packet, Closed):
                self._closed(packet)
            elif isinstance(packet, PubAck) and packet.packet_id not in self._status_sent:
                self.pubacks.append(packet)
            yield packet
            if isinstance(packet, Message | PubAck) and self._ends_backlog(packet) and self.behind:
                self.behind = False
                yield CaughtUp()
        if self.behind and self._online and time.monotonic() - self._status_sent_at > REPEAT_STATUS_SECONDS:
            self._publish_status()
        if self._may_ask_drops and not self._asked_drops and self._announced and not self.behind:
            self._asked_drops = True
            self._subscribe([DROPS_TOPIC], qos=0)

    def fall_behind(self) -> None:
        """The daemon has been held up, so messages have been waiting even though it stayed connected."""
        if self._online:
            self.behind = True
            self._new_status()

    def close(self) -> None:
        """Publish the offline status, and disconnect."""
        if not (connection := self.connection):
            return
        if connection.accepted:
            packet_id = connection.publish(self.status_topic, self._offline, retain=True)
            deadline = time.monotonic() + CLOSE_SECONDS
            while packet_id in connection.in_flight and not connection.closed and time.monotonic() < deadline:
                connection.wait(CLOSE_SECONDS / 10)
        connection.disconnect()

    def _connect(self) -> Connection:
        will = self.status_topic, self._offline
        return Connection(self._config, self._credentials, self.client_id, will=will)

    def _accepted(self, connack: ConnAck) -> None:
        self._accepted_at = time.monotonic()
        self.behind = connack.session_present
        if self._store.get("session") != self.client_id:
            self._store.put("session", self.client_id)
        elif not connack.session_present:
            log.error("the broker has lost our session, and with it any spectra sent while we were away")
            self._lost_sessions.inc()
        self._subscribe(self._topics)

    def _closed(self, closed: Closed) -> None:
        hint = ""
        if closed.maybe_older_protocol:
            hint = '; if it does not speak MQTT 5, set protocol = "3.1.1" under [mqtt]'
        elif time.monotonic() - self._accepted_at < TAKEOVER_SECONDS:
            hint = f"; if this repeats, does another daemon connect as {self.client_id}?"
        log.warning(
            "no connection to the broker at %s: %s; trying again%s", self._config.url, closed.reason, hint
        )
        if [DROPS_TOPIC] in self._subscribing:  # some brokers refuse a subscription by hanging up
            self._may_ask_drops = False
        self.connection = None
        self._accepted_at = -math.inf
        self._asked_drops = self._announced = False
        self._online = b""
        self._subscribing.clear()
        self._status_sent.clear()
        self._connector.pause(RETRY_SECONDS)

    def _subscribe(self, topics: list[str], qos: int = 1) -> None:
        assert self.connection
        self._subscribing.append(topics)
        self.connection.subscribe(topics, qos=qos)

    def _subscribed(self, suback: SubAck) -> None:
        topics = self._subscribing.popleft()
        if topics == [DROPS_TOPIC]:
            return
        refused = [topic for topic, granted in zip(topics, suback.granted, strict=False) if not granted]
        for topic in refused:
            log.error("the broker refused the subscription to %r; allow it, then restart this daemon", topic)
        self.refused = self.refused.difference(topics).union(refused).intersection(self._topics)
        self._new_status()

    def _count_drops(self, payload: bytes) -> None:
        """The total is stored, as most drops happen while the daemon is away. It falls if the broker restarts."""
        if not re.fullmatch(rb"\d{1,18}", payload):
            return
        total = int(payload)
        before = self._store.get("broker drops") or 0
        self._store.put("broker drops", total, can_wait=True)
        if new := total - before if total >= before else total:
            log.error("the broker has dropped messages from a full queue; its own log names the client")
            self._drops.inc(new)

    def _new_status(self) -> None:
        status = {"state": "online", "node": self._node, "instruments": self._models}
        self._online = orjson.dumps(status | {"mark": secrets.token_hex(4)})
        self._status_answers = 0
        self._publish_status()

    def _publish_status(self) -> None:
        assert self.connection
        self._status_sent_at = time.monotonic()
        packet_id = self.connection.publish(self.status_topic, self._online, retain=True)
        self._status_sent[packet_id] = self._status_sent_at

    def _ends_backlog(self, packet: Message | PubAck) -> bool:
        """Take note of a packet, and say whether it shows that nothing waits at the broker any more.

        The latest status coming back shows that. An ACL or a full queue may keep it from coming back, so the backlog is
        also over if the broker had nothing to deliver during the whole round trip of a repeated status.
        """
        if isinstance(packet, Message):
            if packet.topic == self.status_topic:
                return packet.payload == self._online and not packet.retain
            self._heard_at = packet.monotonic
            return False
        if (sent_at := self._status_sent.pop(packet.packet_id, None)) is None:
            return False
        self._status_answers += 1
        if packet.refusal:
            log.error("the broker refused the status on %r: %s", self.status_topic, packet.refusal)
        if not self._announced:
            self._announced = True
            count = len(self._topics) - 1  # without the status
            log.info("subscribed to %d topics at %s as %s", count, self._config.url, self.client_id)
        return self._status_answers > 1 and self._heard_at < sent_at
