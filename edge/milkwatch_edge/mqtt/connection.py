"""One network connection to the broker, driven from the caller's thread.

Each has a paho client of its own. So paho never sends again by itself what the outbox will send, and
an acknowledgement cannot reach a connection other than the one that delivered the message.
"""

import select
import socket
import ssl
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from milkwatch_edge.config import MqttConfig
from milkwatch_edge.mqtt.credentials import Credentials

CONNECT_SECONDS = 3.0
BATCH = 256  # the most packets taken in at once, and the most messages in flight each way
BATCH_BYTES = 1 << 20  # the memory of the largest batch is never given back
SESSION_EXPIRY_SECONDS = 30 * 86400  # an abandoned session would queue spectra at the broker for ever
TCP_CORK = getattr(socket, "TCP_CORK", None)


class Message(NamedTuple):
    """`received` is seconds since 1970, `arrived` is on the monotonic clock."""

    topic: str
    payload: bytes
    mid: int
    qos: int
    dup: bool
    retain: bool
    received: float
    arrived: float


class Accepted(NamedTuple):
    session_present: bool


class Subscribed(NamedTuple):
    granted: list[bool]


class Answer(NamedTuple):
    """To a publish. MQTT 3.1.1 has no way to refuse one."""

    mid: int
    refusal: str | None


class Closed(NamedTuple):
    reason: str


Packet = Message | Accepted | Subscribed | Answer | Closed


class Connection:
    """Nothing is sent until `flush`. `window` and `largest_packet` are what the broker will take."""

    def __init__(
        self,
        config: MqttConfig,
        credentials: Credentials,
        client_id: str,
        will: tuple[str, bytes],
        clean: bool = False,
    ):
        """Raises OSError if the broker cannot be reached. A `clean` one leaves no session or retained will behind."""
        self.accepted, self.window, self.largest_packet = False, BATCH, 1 << 28
        self._packets: list[Packet] = []
        self._unanswered: set[int] = set()  # paho reports a QoS 0 message as if the broker had answered it
        self._bytes, self._queued, self._closed = 0, 0, False
        self._is_v5 = config.protocol == "5"
        self._client = client = mqtt.Client(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if self._is_v5 else clean,
            protocol=mqtt.MQTTv5 if self._is_v5 else mqtt.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.connect_timeout = CONNECT_SECONDS
        client.max_inflight_messages = 0
        client.will_set(*will, qos=1, retain=not clean)
        if config.username:
            client.username_pw_set(config.username, credentials.password)
        if credentials.tls:
            client.tls_set_context(credentials.tls)
        client.on_connect = self._on_connect
        client.on_disconnect = self._on_disconnect
        client.on_message = self._on_message
        client.on_publish = self._on_publish
        client.on_subscribe = self._on_subscribe
        client.on_socket_register_write = lambda *_: None  # makes paho leave the writing to `flush`
        session: dict[str, Any] = {}
        if self._is_v5:
            # No MaximumPacketSize: Mosquitto would drop a larger message without a word, and then stall.
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval = 0 if clean else SESSION_EXPIRY_SECONDS
            properties.ReceiveMaximum = BATCH
            session = {"clean_start": clean, "properties": properties}
        client.connect(config.url.host, config.url.port, config.keepalive_seconds, **session)
        sock = client.socket()
        assert isinstance(sock, socket.socket)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = sock

    @property
    def congested(self) -> bool:
        """Whether the socket has not yet taken all that was flushed."""
        return self._client.want_write()

    def receive(self, timeout: float) -> list[Packet]:
        """All that has arrived, up to a batch, after waiting at most `timeout` for the first of it."""
        if not self._closed and not (isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()):
            poll = select.poll()  # `select`, which paho's own loop uses, fails on a descriptor above 1023
            poll.register(self._socket, select.POLLIN | select.POLLOUT if self.congested else select.POLLIN)
            poll.poll(1000 * timeout)
        count = -1
        try:
            while (
                not self._closed
                and count < (count := len(self._packets)) < BATCH
                and self._bytes < BATCH_BYTES
            ):
                self._client.loop_read()
            self._client.loop_misc()
        except Exception as error:  # paho raises many kinds at a packet that it cannot parse
            self._end(f"its answer is not valid MQTT ({error!r})")
        packets, self._packets, self._bytes = self._packets, [], 0
        return packets

    def subscribe(self, topics: Iterable[str], *, qos: int = 1) -> None:
        """Do not ask for QoS 2, where paho takes a message off the broker's hands before we have seen it."""
        self._client.subscribe([(topic, qos) for topic in topics])

    def unsubscribe(self, topic: str) -> None:
        self._client.unsubscribe(topic)

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> int:
        """Gives the packet identifier that the answer will carry."""
        self._queued += 1
        return self._client.publish(topic, payload, 1, retain).mid

    def show(self, topic: str, payload: bytes, seconds: int) -> None:
        """Publish what is only of use now: retained, at QoS 0, and under MQTT 5 with an expiry."""
        properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
        properties.MessageExpiryInterval = seconds
        self._queued += 1
        self._unanswered.add(
            self._client.publish(topic, payload, 0, True, properties if self._is_v5 else None).mid
        )

    def tell(self, topic: str, payload: bytes) -> None:
        """Publish at QoS 0, not retained."""
        self._queued += 1
        self._unanswered.add(self._client.publish(topic, payload).mid)

    def acknowledge(self, mid: int) -> None:
        self._queued += 1
        self._client.ack(mid, 1)

    def flush(self) -> None:
        if self._closed or not self._client.want_write():
            return
        # paho writes each packet by itself. Corked, they leave together, for much less CPU on both sides.
        cork = TCP_CORK if self._queued > 1 else None
        self._queued = 0
        if cork:
            self._socket.setsockopt(socket.IPPROTO_TCP, cork, 1)
        self._client.loop_write()
        if cork and not self._closed:
            self._socket.setsockopt(socket.IPPROTO_TCP, cork, 0)

    def disconnect(self, with_will: bool = False) -> None:
        """Leave on purpose. The broker drops the will, unless asked for it, which only MQTT 5 can do."""
        reason = ReasonCode(PacketTypes.DISCONNECT, "Disconnect with will message")
        self._client.disconnect(reason if with_will and self._is_v5 else None)
        self.flush()
        self.drop()

    def drop(self) -> None:
        """Close the socket, and send nothing more."""
        self._end("disconnected")

    def _end(self, reason: str) -> None:
        if not self._closed:
            self._closed = True
            self._socket.close()
            self._packets.append(Closed(reason))

    def _on_connect(
        self, _: object, __: object, flags: mqtt.ConnectFlags, reason: ReasonCode, limits: Properties | None
    ) -> None:
        if reason.is_failure:
            self._end(
                f"it refused the connection: {reason}{self._hint() if 'protocol' in str(reason) else ''}"
            )
            return
        self.accepted = True
        self.window = min(BATCH, getattr(limits, "ReceiveMaximum", BATCH))
        self.largest_packet = getattr(limits, "MaximumPacketSize", self.largest_packet)
        self._packets.append(Accepted(flags.session_present))

    def _on_disconnect(
        self, _: object, __: object, flags: mqtt.DisconnectFlags, reason: ReasonCode, ___: object
    ) -> None:
        said = flags.is_disconnect_packet_from_server or reason != "Unspecified error"
        self._end(
            f"the connection closed{f' ({reason})' if said else ''}{'' if self.accepted else self._hint()}"
        )

    def _hint(self) -> str:
        return '; if it does not speak MQTT 5, set protocol = "3.1.1" under [mqtt]' if self._is_v5 else ""

    def _on_message(self, _: object, __: object, got: mqtt.MQTTMessage) -> None:
        self._bytes += len(got.payload)
        self._packets.append(
            Message(
                got.topic,
                bytes(got.payload),
                got.mid,
                got.qos,
                got.dup,
                got.retain,
                time.time(),
                time.monotonic(),
            )
        )

    def _on_publish(self, _: object, __: object, mid: int, reason: ReasonCode, ___: object) -> None:
        if mid in self._unanswered:
            self._unanswered.remove(mid)
        else:
            self._packets.append(Answer(mid, str(reason) if reason.is_failure else None))

    def _on_subscribe(self, _: object, __: object, ___: int, reasons: list[ReasonCode], ____: object) -> None:
        self._packets.append(Subscribed([not reason.is_failure for reason in reasons]))
