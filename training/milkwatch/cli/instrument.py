"""Playing a spectrometer: a table's rows as spectrum messages, and a client that delivers them."""

import secrets
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from queue import Empty, SimpleQueue
from typing import Any

import orjson
from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from milkwatch.columns import samples, text
from milkwatch.data.spectra import Spectra
from milkwatch_edge.config import MqttConfig
from milkwatch_edge.errors import InputError
from milkwatch_edge.mqtt.credentials import Credentials

PATIENCE = 30.0
WINDOW = 10  # unacknowledged messages; some MQTT 5 brokers take no more


def messages(spectra: Spectra, *, rate: float, keep_time: bool = False) -> Iterator[bytes]:
    """Each row's payload, `rate` a second. A channel that could not be read is null."""
    axis, start = orjson.Fragment(orjson.dumps(spectra.axis.tolist())), time.monotonic()
    stamps = text(spectra, "time") if keep_time else None
    for row, sample in enumerate(samples(spectra)):
        if (early := start + row / rate - time.monotonic()) > 0:
            time.sleep(early)
        stamp = datetime.now(UTC) if stamps is None else stamps[row] or None
        values = spectra.values[row].tolist()
        message = {"id": sample, "seq": row + 1, "time": stamp, "axis": axis, "values": values}
        yield orjson.dumps(message, option=orjson.OPT_UTC_Z)


class BrokerError(InputError):
    """The broker could not be reached, said no, or fell silent."""


class NoBrokerError(BrokerError):
    """Nothing took the connection."""


class Client:
    """Publishes at QoS 1. Unlike the daemon it leaves no session behind, and a lost connection is final."""

    def __init__(self, config: MqttConfig, credentials: Credentials) -> None:
        self.acknowledged = self._sent = 0
        self._config = config
        self._answers: SimpleQueue[str | None] = SimpleQueue()  # None for a yes, else the reason for a no
        protocol = mqtt.MQTTv5 if config.protocol == "5" else mqtt.MQTTv311
        self._paho = paho = mqtt.Client(
            CallbackAPIVersion.VERSION2,
            f"milkwatch{secrets.token_hex(7)}",
            protocol=protocol,
            reconnect_on_failure=False,
        )
        if config.username:
            paho.username_pw_set(config.username, credentials.password)
        if credentials.tls:
            paho.tls_set_context(credentials.tls)
        paho.on_socket_open = _no_delay
        paho.on_connect = lambda _, __, ___, reason, ____: self._answered("the connection", reason)
        paho.on_publish = lambda _, __, ___, reason, ____: self._answered("a spectrum", reason)
        paho.on_subscribe = lambda _, __, ___, reasons, ____: self._answered("a subscription", reasons[0])
        paho.on_disconnect = lambda *_: self._answers.put("closed the connection")

    def open(self) -> None:
        address = self._config.url
        try:
            self._paho.connect(address.host, address.port)
        except (ssl.SSLError, ConnectionResetError) as error:
            raise BrokerError(f"no secure connection to the broker at {address}: {error}") from None
        except OSError as error:
            raise NoBrokerError(
                f"nothing answers at {address} ({error.strerror or error}); is a broker running there?"
            ) from None
        self._paho.loop_start()
        self._await_yes()

    def listen(self, topic: str) -> SimpleQueue[bytes]:
        """Where the topic's payloads arrive from now on."""
        inbox: SimpleQueue[bytes] = SimpleQueue()
        self.flush()
        self._paho.message_callback_add(topic, lambda _, __, message: inbox.put(bytes(message.payload)))
        self._paho.subscribe(topic, qos=1)
        self._await_yes()
        return inbox

    def send(self, topic: str, payload: bytes) -> None:
        self._paho.publish(topic, payload, qos=1)
        self._sent += 1
        self.flush(WINDOW - 1)

    def flush(self, leaving: int = 0) -> None:
        """Wait until at most `leaving` messages are unacknowledged."""
        while (owed := self._sent - self.acknowledged) > leaving or (owed and not self._answers.empty()):
            self._await_yes()
            self.acknowledged += 1

    def close(self) -> None:
        self._paho.disconnect()
        self._paho.loop_stop()

    def _answered(self, request: str, reason: ReasonCode) -> None:
        self._answers.put(f"refused {request}: {reason}" if reason.is_failure else None)

    def _await_yes(self) -> None:
        try:
            refusal = self._answers.get(timeout=PATIENCE)
        except Empty:
            refusal = f"did not answer within {PATIENCE:g} s"
        if refusal:
            raise BrokerError(f"the broker at {self._config.url} {refusal}")


@contextmanager
def connected(config: MqttConfig, credentials: Credentials) -> Iterator[Client]:
    """A client whose messages have all been acknowledged by the time the block ends without an error."""
    client = Client(config, credentials)
    try:
        client.open()
        yield client
        client.flush()
    finally:
        client.close()


def _no_delay(_client: object, _userdata: object, sock: Any) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
