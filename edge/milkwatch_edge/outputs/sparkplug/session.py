"""One Sparkplug session, from CONNECT to NDEATH: its topics, its numbering, and what the host says."""

import logging
import math
import time
from collections.abc import Iterable
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from milkwatch_edge.mqtt.connection import Accepted, Closed, Connection, Message, Subscribed
from milkwatch_edge.outputs.sparkplug.echoes import Echoes
from milkwatch_edge.outputs.sparkplug.wire import REBIRTH, Metric, Type, asks_rebirth, encode, milliseconds

log = logging.getLogger(__name__)

NAMESPACE = "spBv1.0"
WRAP = 256  # of `seq` and `bdSeq`
IN_FLIGHT = 512  # messages awaiting their echo, above which no more readings are sent
PROBE_SECONDS = 5.0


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
    """`ended` says why it is over. It is `online` from when its births come back, until a message does not.

    It goes on publishing then, since the broker may only be keeping the node from reading its own topics.
    """

    def __init__(self, connection: Connection, identity: Identity) -> None:
        self.connection, self._identity = connection, identity
        self.born = self.online = False
        self.echoes = Echoes()
        self._last_birth = 0  # its number among the messages sent
        self._probed_at = -math.inf
        self.ended: str | None = None
        self._subscribed, self._birth_due, self._seq = False, True, 0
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
        if self.born and not self.ended:
            self._check_echoes()

    def birth(self) -> None:
        now = milliseconds(time.time())
        self.born, self._birth_due, self._seq = True, False, 0
        bd_seq = Metric("bdSeq", Type.INT64, self._identity.bd_seq, now)
        self.send("NBIRTH", None, [bd_seq, Metric(REBIRTH, Type.BOOLEAN, False, now)])

    def send(self, kind: str, device: str | None, metrics: Iterable[Metric]) -> None:
        payload = encode(metrics, milliseconds(time.time()), self._seq)
        topic = self._identity.topic(kind, device)
        self.connection.tell(topic, payload)
        self.echoes.expect(topic, payload)
        self._seq = (self._seq + 1) % WRAP
        if kind.endswith("BIRTH"):
            self._last_birth = self.echoes.sent

    def leave(self, reason: str) -> None:
        """The specification asks for NDEATH to be published, and under MQTT 5 for the will as well."""
        if self.born:
            self.connection.publish(*self._identity.death())
        self.connection.disconnect(with_will=True)
        self.ended = reason

    def _check_echoes(self) -> None:
        identity, echoes = self._identity, self.echoes
        echoes.expire()
        if echoes.missing:
            self.online = False
            self._probe()
        elif not self.online and echoes.returned >= self._last_birth:
            self.online = True
            log.info("Sparkplug: online as %s/%s", identity.group, identity.node)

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

    def _answered(self, answer: Subscribed) -> None:
        self._subscribed = True
        for topic, granted in zip(self._topics, answer.granted, strict=False):
            if not granted:
                log.error(
                    "Sparkplug: the broker refused the subscription to %r; allow it, then restart", topic
                )
        if self._identity.primary_host:
            log.info("Sparkplug: waiting for the primary host on %r", self._state_topic)

    def _heard(self, message: Message) -> None:
        if message.qos:
            self.connection.acknowledge(message.mid)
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
