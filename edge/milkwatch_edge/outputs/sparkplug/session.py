"""One Sparkplug session, from CONNECT to NDEATH: its topics, its numbering, and what the host says."""

import logging
import math
import time
from collections.abc import Iterable
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from milkwatch_edge.mqtt.connection import Closed, ConnAck, Connection, Message, SubAck
from milkwatch_edge.outputs.sparkplug.wire import REBIRTH, Metric, Type, asks_rebirth, encode, milliseconds

log = logging.getLogger(__name__)

NAMESPACE = "spBv1.0"
WRAP = 256  # of `seq` and `bdSeq`
IN_FLIGHT = 512  # messages awaiting their echo, above which no more readings are sent
PROBE_SECONDS = 5.0
ECHO_SECONDS = 5.0  # from the previous echo, so that a long queue on a slow network is no loss


class Identity(NamedTuple):
    """The node's names, and the number of one session."""

    group: str
    node: str
    primary_host: str | None
    bd_seq: int

    def topic(self, kind: str, device: str | None = None) -> str:
        return "/".join(filter(None, (NAMESPACE, self.group, kind, self.node, device)))

    def death(self) -> tuple[str, bytes]:
        now = milliseconds(time.time())
        return self.topic("NDEATH"), encode([Metric("bdSeq", Type.INT64, self.bd_seq, now)], now, None)


class HostState(BaseModel):
    online: bool
    timestamp: int


class ExpectedEcho(NamedTuple):
    number: int
    topic: str


class Echoes:
    """Nothing acknowledges QoS 0, so the node subscribes to its own messages, and counts those that come back.

    The first `returned` of the session's `sent` messages have all come back. `missing` is the topic of the first
    that did not. From then on, `returned` stays as it is.
    """

    def __init__(self) -> None:
        self.sent = self.returned = 0
        self.missing: str | None = None
        self._expected: dict[bytes, ExpectedEcho] = {}  # by payload, which its `seq` and time make unique
        self._deadline = math.inf  # of the oldest

    @property
    def waiting(self) -> int:
        """How many may still come back."""
        return len(self._expected)

    def expect(self, topic: str, payload: bytes) -> None:
        self.sent += 1
        if self.missing:
            return
        if not self._expected:
            self._deadline = time.monotonic() + ECHO_SECONDS
        self._expected[payload] = ExpectedEcho(self.sent, topic)

    def receive(self, payload: bytes) -> None:
        echo = self._expected.pop(payload, None)
        if echo and echo.number == self.returned + 1:
            oldest = self._oldest()
            self.returned = oldest.number - 1 if oldest else self.sent
            self._deadline = time.monotonic() + ECHO_SECONDS

    def expire(self) -> None:
        """Give up if the oldest is overdue."""
        if (oldest := self._oldest()) and time.monotonic() > self._deadline:
            self.missing = oldest.topic
            self._expected.clear()

    def _oldest(self) -> ExpectedEcho | None:
        return next(iter(self._expected.values()), None)


class Session:
    """One session. `ended` says why it is over.

    It is `online` from when its births come back, until a message does not. It goes on publishing then,
    since the broker may only be keeping the node from reading its own topics.
    """

    def __init__(self, connection: Connection, identity: Identity) -> None:
        self.connection = connection
        self._identity = identity
        self.born = self.online = False
        self.echoes = Echoes()
        self._last_birth = 0  # its number among the messages sent
        self._probed_at = -math.inf
        self.ended: str | None = None
        self._subscribed = False
        self._birth_due = True
        self._seq = 0
        self._host = HostState(online=not identity.primary_host, timestamp=0)
        self._state_topic = f"{NAMESPACE}/STATE/{identity.primary_host}"
        self._topics = [identity.topic(kind) for kind in ("NCMD", "NBIRTH", "NDATA")]
        self._topics.append(identity.topic("+", "+"))  # every device's messages
        if identity.primary_host:
            self._topics.append(self._state_topic)

    @property
    def congested(self) -> bool:
        return self.connection.congested or self.echoes.waiting > IN_FLIGHT

    @property
    def birth_due(self) -> bool:
        return self._birth_due and self._subscribed and self._host.online

    def receive(self) -> None:
        for packet in self.connection.receive():
            if self.ended:
                break
            if isinstance(packet, ConnAck):
                self.connection.subscribe(self._topics)
            elif isinstance(packet, SubAck):
                self._handle_suback(packet)
            elif isinstance(packet, Message):
                self._handle_message(packet)
            elif isinstance(packet, Closed):
                self.ended = packet.reason
        if self.born and not self.ended:
            self._check_echoes()

    def birth(self) -> None:
        now = milliseconds(time.time())
        self.born = True
        self._birth_due = False
        self._seq = 0
        bd_seq = Metric("bdSeq", Type.INT64, self._identity.bd_seq, now)
        self.send("NBIRTH", None, [bd_seq, Metric(REBIRTH, Type.BOOLEAN, False, now)])

    def send(self, kind: str, device: str | None, metrics: Iterable[Metric]) -> None:
        payload = encode(metrics, milliseconds(time.time()), self._seq)
        topic = self._identity.topic(kind, device)
        self.connection.publish_qos_0(topic, payload)
        self.echoes.expect(topic, payload)
        self._seq = (self._seq + 1) % WRAP
        if kind.endswith("BIRTH"):
            self._last_birth = self.echoes.sent

    def leave(self, reason: str) -> None:
        """End the session. The specification asks for NDEATH, and under MQTT 5 for the will as well."""
        if self.born:
            self.connection.publish(*self._identity.death())
        self.connection.disconnect(with_will=True)
        self.ended = reason

    def _check_echoes(self) -> None:
        self.echoes.expire()
        if self.echoes.missing:
            self.online = False
            self._probe()
        elif not self.online and self.echoes.returned >= self._last_birth:
            self.online = True
            log.info("Sparkplug: online as %s/%s", self._identity.group, self._identity.node)

    def _probe(self) -> None:
        """Publish an NDATA that changes nothing. Its echo will show that the broker lets the node through."""
        if time.monotonic() - self._probed_at < PROBE_SECONDS:
            return
        self._probed_at = time.monotonic()
        log.error(
            "Sparkplug: offline: a message on %r did not come back, so the broker may be discarding the data; "
            "its ACL must let this user read and write %r. The readings are then replayed",
            self.echoes.missing,
            self._identity.topic("+", "#"),
        )
        self.send("NDATA", None, [Metric(REBIRTH, Type.BOOLEAN, False, milliseconds(time.time()))])

    def _handle_suback(self, suback: SubAck) -> None:
        self._subscribed = True
        for topic, granted in zip(self._topics, suback.granted, strict=False):
            if not granted:
                log.error(
                    "Sparkplug: the broker refused the subscription to %r; allow it, then restart", topic
                )
        if self._identity.primary_host:
            log.info("Sparkplug: waiting for the primary host on %r", self._state_topic)

    def _handle_message(self, message: Message) -> None:
        if message.qos:
            self.connection.acknowledge(message.packet_id)
        if message.topic == self._identity.topic("NCMD"):
            self._birth_due |= not message.retain and asks_rebirth(message.payload)
        elif message.topic == self._state_topic:
            self._host_state(message)
        elif self.echoes.missing and message.topic == self._identity.topic("NDATA"):
            self.leave("messages come back again, so a new session replays the readings in doubt")
        else:
            self.echoes.receive(message.payload)

    def _host_state(self, message: Message) -> None:
        try:
            state = HostState.model_validate_json(message.payload)
        except ValidationError:
            log.error(
                "Sparkplug: ignoring %r, which is not JSON with `online` and `timestamp`", message.topic
            )
            return
        if state.timestamp >= self._host.timestamp:  # an older one is the will of a session that is long gone
            self._host = state
            if self.born and not state.online:
                self.leave("the primary host went offline")
