"""One Sparkplug session, from CONNECT to NDEATH: its topics, its numbering, and what the host says."""

import logging
import time
from collections.abc import Iterable
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from milkwatch_edge.connection import Accepted, Closed, Connection, Message, Subscribed
from milkwatch_edge.sparkplug.wire import REBIRTH, Metric, Type, asks_rebirth, encode, milliseconds

log = logging.getLogger(__name__)

NAMESPACE = "spBv1.0"
WRAP = 256  # of `seq` and `bdSeq`


class Identity(NamedTuple):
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


class Session:
    """`ended` says why it is over. `asking` is true from an `ask` until the broker answers."""

    def __init__(self, connection: Connection, identity: Identity) -> None:
        self.connection, self._identity = connection, identity
        self.born = self.asking = False
        self.ended: str | None = None
        self._subscribed, self._birth_due, self._seq = False, True, 0
        self._host = HostState(online=not identity.primary_host, timestamp=0)
        self._topics = [identity.topic("NCMD")]
        if identity.primary_host:
            self._topics.append(f"{NAMESPACE}/STATE/{identity.primary_host}")

    @property
    def birth_due(self) -> bool:
        return self._birth_due and self._subscribed and self._host.online

    def receive(self, timeout: float = 0) -> None:
        for packet in self.connection.receive(timeout):
            if self.ended:
                break
            if isinstance(packet, Accepted):
                self.connection.subscribe(self._topics)
            elif isinstance(packet, Subscribed):
                self._answered(packet)
            elif isinstance(packet, Message):
                self._heard(packet)
            elif isinstance(packet, Closed):
                self.ended = packet.reason

    def birth(self) -> None:
        now = milliseconds(time.time())
        self.born, self._birth_due, self._seq = True, False, 0
        bd_seq = Metric("bdSeq", Type.INT64, self._identity.bd_seq, now)
        self.send("NBIRTH", None, [bd_seq, Metric(REBIRTH, Type.BOOLEAN, False, now)])

    def send(self, kind: str, device: str | None, metrics: Iterable[Metric]) -> None:
        payload = encode(metrics, milliseconds(time.time()), self._seq)
        self.connection.tell(self._identity.topic(kind, device), payload)
        self._seq = (self._seq + 1) % WRAP

    def ask(self) -> None:
        """Nothing acknowledges QoS 0. But once the broker answers a repeated subscription, it has all sent before."""
        self.asking = True
        self.connection.subscribe(self._topics[:1])

    def leave(self, reason: str) -> None:
        """The specification asks for NDEATH to be published, and under MQTT 5 for the will as well."""
        if self.born:
            self.connection.publish(*self._identity.death())
        self.connection.disconnect(with_will=True)
        self.ended = reason

    def _answered(self, answer: Subscribed) -> None:
        if self._subscribed:
            self.asking = False
            return
        self._subscribed = True
        for topic, granted in zip(self._topics, answer.granted, strict=False):
            if not granted:
                log.error(
                    "Sparkplug: the broker refused the subscription to %r; allow it, then restart", topic
                )
        if self._identity.primary_host:
            log.info("Sparkplug: waiting for the primary host on %r", self._topics[1])

    def _heard(self, message: Message) -> None:
        if message.qos:
            self.connection.acknowledge(message.mid)
        if message.topic == self._topics[0]:
            # A retained command would come again with every `ask`.
            self._birth_due |= not message.retain and asks_rebirth(message.payload)
            return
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
