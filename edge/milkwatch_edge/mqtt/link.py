"""The lasting tie to the broker: reconnecting, subscribing, the status topic, and where the backlog ends.

The daemon subscribes to its own status. The status that it publishes on connecting joins the end of
the broker's queue, so whatever arrives before it has been waiting there.

It also subscribes to Mosquitto's count of dropped messages: at QoS 0, so that none is queued, and only after the
backlog, since a full queue would drop that too. A broker is free to refuse it.
"""

import logging
import math
import re
import secrets
import socket
import time
import zlib
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import orjson

from milkwatch_edge.config import Config
from milkwatch_edge.mqtt.connection import Accepted, Answer, Closed, Connection, Message, Subscribed
from milkwatch_edge.outputs.metrics import Metrics
from milkwatch_edge.readings.plant import Plant
from milkwatch_edge.store.store import Store

log = logging.getLogger(__name__)

DROPS_TOPIC = "$SYS/broker/publish/messages/dropped"
RETRY_SECONDS = 0.5
MARK_AGAIN_SECONDS = 1.0
FAREWELL_SECONDS = 1.0
RIVAL_SECONDS = 1.0  # two daemons with one client id take the connection from each other this often


class CaughtUp(NamedTuple):
    """Everything that was waiting at the broker has arrived."""


class Dropped(NamedTuple):
    """The messages that the broker has dropped since it started, for any of its clients."""

    total: int


Notice = Message | Answer | Accepted | CaughtUp | Dropped | Closed


def node_name(config: Config, store: Store) -> str:
    """Names the session, so it must outlast a change of host name and differ between daemons."""
    if config.node:
        return config.node
    if not (name := store.recall("node")):
        setting = repr((config.state_dir.resolve(), sorted(each.name for each in config.instruments)))
        host = re.sub(r"[^\w-]", "-", socket.gethostname().partition(".")[0])
        name = f"{host}-{zlib.crc32(setting.encode()):08x}"
        store.remember("node", name)
        store.commit()
    return str(name)


class Link:
    """While `behind` is true, a message that arrives has been waiting at the broker.

    `refused` has the topics whose subscription the broker refused. It is replaced whole, for other threads to read.
    """

    def __init__(self, plant: Plant, node: str, metrics: Metrics) -> None:
        self.connection: Connection | None = None
        self.behind = False
        self.status_topic = f"milkwatch/edge/{node}/status"
        self.client_id = plant.config.mqtt.client_id or f"milkwatch-{node}"
        self._plant, self._node, self._metrics = plant, node, metrics
        self._broker, self._topics = plant.config.mqtt.url, [*plant.inputs(), self.status_topic]
        self._asked: deque[list[str]] = deque()  # the topics of each subscription that is not yet answered
        self.refused: frozenset[str] = frozenset()
        self._may_ask_drops = True
        self._asked_drops = False
        self._offline = orjson.dumps({"state": "offline", "node": node})
        self._retry_at, self._accepted_at = 0.0, -math.inf
        self._online = b""  # the latest status; empty until subscribed
        self._marks: dict[int, float] = {}  # when each unanswered status was sent
        self._marked_at = self._heard_at = 0.0
        self._marks_answered = 0
        self._announced = False

    def poll(self, timeout: float) -> Iterator[Notice]:
        """What has happened, in order, all of it on one connection."""
        if not self.connection:
            self._connect(timeout)
            return
        for packet in self.connection.receive(timeout):
            if isinstance(packet, Message) and packet.topic == DROPS_TOPIC:
                if re.fullmatch(rb"\d{1,18}", packet.payload):
                    yield Dropped(int(packet.payload))
            elif isinstance(packet, Message):
                yield packet
                if packet.topic != self.status_topic:
                    self._heard_at = packet.arrived
                elif self.behind and packet.payload == self._online and not packet.retain:
                    self.behind = False
                    yield CaughtUp()
            elif isinstance(packet, Answer):
                if packet.mid not in self._marks:
                    yield packet
                elif self._mark_answered(packet):
                    self.behind = False
                    yield CaughtUp()
            elif isinstance(packet, Subscribed):
                self._subscribed(packet)
            elif isinstance(packet, Accepted):
                self.behind, self._accepted_at = packet.session_present, time.monotonic()
                self._metrics.connected.set(1)
                self._asked = deque([self._topics])
                self._asked_drops = False
                self.connection.subscribe(self._topics)
                yield packet
            else:
                self._closed(packet.reason)
                yield packet
                return
        if self.behind and self._online and time.monotonic() - self._marked_at > MARK_AGAIN_SECONDS:
            self._mark()
        if self._may_ask_drops and not self._asked_drops and self._announced and not self.behind:
            self._asked_drops = True
            self._asked.append([DROPS_TOPIC])
            self.connection.subscribe([DROPS_TOPIC], qos=0)

    def take(self, plant: Plant) -> None:
        """Subscribe to a new plant's new topics, and announce its models.

        A topic that gains an instrument counts as new, so that the broker repeats its retained state.
        """
        had = self._plant.inputs()
        added = [topic for topic, names in plant.inputs().items() if {*names} - {*had.get(topic, ())}]
        self._plant, self._topics = plant, [*plant.inputs(), self.status_topic]
        if added and self.connection and self.connection.accepted:
            self._asked.append(added)
            self.connection.subscribe(added)
        elif self._online:
            self._new_mark()

    def fall_behind(self) -> None:
        """The daemon has been held up, so messages have been waiting even though it stayed connected."""
        if self._online:
            self.behind = True
            self._new_mark()

    def close(self) -> None:
        if not (connection := self.connection):
            return
        if connection.accepted:
            mid = connection.publish(self.status_topic, self._offline, retain=True)
            deadline, answered = time.monotonic() + FAREWELL_SECONDS, False
            while not answered and time.monotonic() < deadline:
                connection.flush()
                answered = any(
                    isinstance(packet, Closed) or (isinstance(packet, Answer) and packet.mid == mid)
                    for packet in connection.receive(0.05)
                )
        connection.disconnect()

    def _connect(self, timeout: float) -> None:
        if (wait := self._retry_at - time.monotonic()) > 0:
            time.sleep(min(wait, timeout))
            return
        will = (self.status_topic, self._offline)
        try:
            self.connection = Connection(
                self._plant.config.mqtt, self._plant.credentials, self.client_id, will
            )
        except OSError as error:
            self._closed(str(error))

    def _closed(self, reason: str) -> None:
        brief = time.monotonic() - self._accepted_at < RIVAL_SECONDS
        hint = f"; if this repeats, does another daemon connect as {self.client_id}?" if brief else ""
        log.warning("no connection to the broker at %s: %s; trying again%s", self._broker, reason, hint)
        self._metrics.connected.set(0)
        if [DROPS_TOPIC] in self._asked:  # some brokers refuse a subscription by hanging up
            self._may_ask_drops = False
        self.connection, self._online, self._marks, self._announced = None, b"", {}, False
        self._retry_at, self._accepted_at = time.monotonic() + RETRY_SECONDS, -math.inf

    def _subscribed(self, answer: Subscribed) -> None:
        topics = self._asked.popleft()
        if topics == [DROPS_TOPIC]:
            return
        refused = [topic for topic, granted in zip(topics, answer.granted, strict=False) if not granted]
        for topic in refused:
            log.error("the broker refused the subscription to %r; allow it, then restart this daemon", topic)
        self.refused = self.refused.difference(topics).union(refused).intersection(self._topics)
        self._metrics.refused_subscriptions.set(len(self.refused))
        self._new_mark()

    def _new_mark(self) -> None:
        models = self._plant.models()
        status = {"state": "online", "node": self._node, "instruments": models, "mark": secrets.token_hex(4)}
        self._online, self._marks_answered = orjson.dumps(status), 0
        self._mark()

    def _mark(self) -> None:
        assert self.connection
        self._marked_at = time.monotonic()
        self._marks[self.connection.publish(self.status_topic, self._online, retain=True)] = self._marked_at

    def _mark_answered(self, answer: Answer) -> bool:
        """Whether the backlog is over though the status never came back, through an ACL or a full queue.

        It is over if the broker had nothing to deliver during the whole round trip of a repeated status.
        """
        sent = self._marks.pop(answer.mid)
        self._marks_answered += 1
        if answer.refusal:
            log.error("the broker refused the status on %r: %s", self.status_topic, answer.refusal)
        if not self._announced:
            self._announced = True
            log.info(
                "subscribed to %d topics at %s as %s", len(self._topics) - 1, self._broker, self.client_id
            )
        return self.behind and self._marks_answered > 1 and self._heard_at < sent
