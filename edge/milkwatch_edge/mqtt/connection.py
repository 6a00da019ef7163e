"""One network connection to the broker, driven from the caller's thread.

Each has a paho client of its own. So paho never sends again by itself what the outbox will send, and
an acknowledgement cannot reach a connection other than the one that delivered the message.
"""

import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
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
    """A PUBLISH packet. It came at `time`, in seconds since 1970, which was `monotonic` on that clock."""

    topic: str
    payload: bytes
    packet_id: int
    qos: int
    dup: bool
    retain: bool
    time: float
    monotonic: float


class ConnAck(NamedTuple):
    """The broker has accepted the connection."""

    session_present: bool


class SubAck(NamedTuple):
    granted: list[bool]


class PubAck(NamedTuple):
    """The answer to a publish. MQTT 3.1.1 has no way to refuse one."""

    packet_id: int
    refusal: str | None
    acknowledgements_read: int  # those sent before the publish, which the broker must therefore have read


class Closed(NamedTuple):
    reason: str
    maybe_older_protocol: bool = False  # whether this is how a broker without MQTT 5 would answer


type Packet = Message | ConnAck | SubAck | PubAck | Closed


class Connection:
    """An open connection. Nothing is sent until `flush`, and `receive` never waits.

    `window` and `largest_packet` are what the broker will take. `acknowledgements` counts those that we have sent.
    """

    def __init__(
        self,
        config: MqttConfig,
        credentials: Credentials,
        client_id: str,
        *,
        will: tuple[str, bytes] | None = None,
        clean: bool = False,
    ) -> None:
        """Raises OSError if the broker cannot be reached. A `clean` one leaves no session or retained will behind."""
        self.accepted = self.closed = False
        self.window = BATCH
        self.largest_packet = 1 << 28
        self.acknowledgements = 0
        self.in_flight: dict[int, int] = {}  # by packet identifier: `acknowledgements` when it was published
        self._packets: list[Packet] = []
        self._received_bytes = self._unflushed = 0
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
        if will:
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
        self.socket = sock

    @property
    def congested(self) -> bool:
        """Whether the socket has not yet taken all that was flushed."""
        return self._client.want_write()

    @property
    def buffered(self) -> bool:
        """Whether `receive` has something to give that the socket will not signal."""
        return self.closed or (isinstance(self.socket, ssl.SSLSocket) and self.socket.pending() > 0)

    def wait(self, timeout: float) -> list[Packet]:
        """Flush, wait at most `timeout` for anything to arrive, and receive it."""
        self.flush()
        if not self.buffered:
            with selectors.DefaultSelector() as selector:
                writing = selectors.EVENT_WRITE if self.congested else 0
                selector.register(self.socket, selectors.EVENT_READ | writing)
                selector.select(timeout)
        return self.receive()

    def receive(self) -> list[Packet]:
        """All that has arrived, up to a batch."""
        try:
            while not self.closed and len(self._packets) < BATCH and self._received_bytes < BATCH_BYTES:
                before = len(self._packets)
                self._client.loop_read()
                if len(self._packets) == before:
                    break
            self._client.loop_misc()
        except Exception as error:  # paho raises many kinds at a packet that it cannot parse
            self.drop(f"its answer is not valid MQTT ({error!r})")
        packets = self._packets
        self._packets = []
        self._received_bytes = 0
        return packets

    def subscribe(self, topics: Iterable[str], *, qos: int = 1) -> None:
        """Subscribe. Never ask for QoS 2, where paho acknowledges a message before we have seen it."""
        self._client.subscribe([(topic, qos) for topic in topics])

    def unsubscribe(self, topic: str) -> None:
        self._client.unsubscribe(topic)

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> int:
        """Publish at QoS 1. Gives the packet identifier that the PubAck will carry."""
        self._unflushed += 1
        packet_id = self._client.publish(topic, payload, 1, retain).mid
        self.in_flight[packet_id] = self.acknowledgements
        return packet_id

    def publish_qos_0(self, topic: str, payload: bytes, *, retain_seconds: int = 0) -> None:
        """Publish at QoS 0. Only MQTT 5 can limit how long a message is retained."""
        properties = None
        if retain_seconds and self._is_v5:
            properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
            properties.MessageExpiryInterval = retain_seconds
        self._unflushed += 1
        self._client.publish(topic, payload, retain=bool(retain_seconds), properties=properties)

    def acknowledge(self, packet_id: int) -> None:
        self._unflushed += 1
        self.acknowledgements += 1
        self._client.ack(packet_id, 1)

    def flush(self) -> None:
        """Send what the socket will take."""
        if self.closed or not self._client.want_write():
            return
        # paho writes each packet by itself. Corked, they leave together, for much less CPU on both sides.
        cork = TCP_CORK if self._unflushed > 1 else None
        self._unflushed = 0
        if cork:
            self.socket.setsockopt(socket.IPPROTO_TCP, cork, 1)
        self._client.loop_write()
        if cork and not self.closed:
            self.socket.setsockopt(socket.IPPROTO_TCP, cork, 0)

    def disconnect(self, *, with_will: bool = False) -> None:
        """Leave on purpose. The broker drops the will, unless asked for it, which only MQTT 5 can do."""
        reason = ReasonCode(PacketTypes.DISCONNECT, "Disconnect with will message")
        self._client.disconnect(reason if with_will and self._is_v5 else None)
        self.flush()
        self.drop()

    def drop(self, reason: str = "disconnected", *, maybe_older_protocol: bool = False) -> None:
        """Close the socket, and send nothing more. `receive` then gives `Closed`."""
        if not self.closed:
            self.closed = True
            self.socket.close()
            self._packets.append(Closed(reason, maybe_older_protocol and self._is_v5))

    def _on_connect(
        self, _: object, __: object, flags: mqtt.ConnectFlags, reason: ReasonCode, limits: Properties | None
    ) -> None:
        if reason.is_failure:
            unsupported = reason == "Unsupported protocol version"
            self.drop(f"it refused the connection: {reason}", maybe_older_protocol=unsupported)
            return
        self.accepted = True
        self.window = min(BATCH, getattr(limits, "ReceiveMaximum", BATCH))
        self.largest_packet = getattr(limits, "MaximumPacketSize", self.largest_packet)
        self._packets.append(ConnAck(flags.session_present))

    def _on_disconnect(
        self, _: object, __: object, flags: mqtt.DisconnectFlags, reason: ReasonCode, ___: object
    ) -> None:
        known = flags.is_disconnect_packet_from_server or reason != "Unspecified error"
        cause = f" ({reason})" if known else ""
        self.drop(f"the connection closed{cause}", maybe_older_protocol=not self.accepted)

    def _on_message(self, _: object, __: object, message: mqtt.MQTTMessage) -> None:
        self._received_bytes += len(message.payload)
        packet = Message(
            topic=message.topic,
            payload=bytes(message.payload),
            packet_id=message.mid,
            qos=message.qos,
            dup=message.dup,
            retain=message.retain,
            time=time.time(),
            monotonic=time.monotonic(),
        )
        self._packets.append(packet)

    def _on_publish(self, _: object, __: object, packet_id: int, reason: ReasonCode, ___: object) -> None:
        if packet_id in self.in_flight:  # paho reports a QoS 0 message too, as if the broker had answered it
            refusal = str(reason) if reason.is_failure else None
            self._packets.append(PubAck(packet_id, refusal, self.in_flight.pop(packet_id)))

    def _on_subscribe(self, _: object, __: object, ___: int, reasons: list[ReasonCode], ____: object) -> None:
        self._packets.append(SubAck([not reason.is_failure for reason in reasons]))


class Connector:
    """Opens connections on a thread, since looking up a name, connecting and the TLS handshake can each hang."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._attempt: Future[Connection] | None = None
        self._retry_at = 0.0

    @property
    def connecting(self) -> bool:
        return self._attempt is not None

    def pause(self, seconds: float) -> None:
        """Make no new attempt for this long."""
        self._retry_at = time.monotonic() + seconds

    def poll(self) -> Connection | None:
        """Start an attempt if one is due, and give its connection once it is open. Raises OSError if it failed."""
        if not self._attempt and time.monotonic() >= self._retry_at:
            self._attempt = Future()
            threading.Thread(target=self._run, args=[self._attempt], name="connect", daemon=True).start()
        if not (self._attempt and self._attempt.done()):
            return None
        attempt = self._attempt
        self._attempt = None
        return attempt.result()

    def _run(self, attempt: Future[Connection]) -> None:
        try:
            attempt.set_result(self._connect())
        except Exception as error:
            attempt.set_exception(error)
