"""Playing a spectrometer: a table's rows as spectrum messages, and a client that delivers them."""

import secrets
import ssl
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import orjson

from milkwatch.columns import samples, text
from milkwatch.data.spectra import Spectra
from milkwatch_edge.config import MqttConfig
from milkwatch_edge.errors import InputError
from milkwatch_edge.mqtt.connection import Closed, Connection, Message, PubAck, SubAck
from milkwatch_edge.mqtt.credentials import Credentials

PATIENCE_SECONDS = 30.0
WINDOW = 10  # unacknowledged messages
KEEPALIVE_SECONDS = 0.5  # the longest wait without a look at the connection


def messages(
    spectra: Spectra, *, rate: float, sleep: Callable[[float], None], keep_time: bool = False
) -> Iterator[bytes]:
    """Each row's payload, `rate` a second. A channel that could not be read is null."""
    axis = orjson.Fragment(orjson.dumps(spectra.axis.tolist()))
    stamps = text(spectra, "time") if keep_time else None
    start = time.monotonic()
    for row, sample in enumerate(samples(spectra)):
        sleep(start + row / rate - time.monotonic())
        stamp = datetime.now(UTC) if stamps is None else stamps[row] or None
        values = spectra.values[row].tolist()
        message = {"id": sample, "seq": row + 1, "time": stamp, "axis": axis, "values": values}
        yield orjson.dumps(message, option=orjson.OPT_UTC_Z)


class BrokerError(InputError):
    """The broker could not be reached, said no, or fell silent."""


class NoBrokerError(BrokerError):
    """Nothing took the connection."""


class Client:
    """A blocking client on the daemon's `Connection`. It leaves no session behind, and a lost connection is final.

    `acknowledged` counts the messages that the broker has taken, and `inboxes` holds what has come on each topic.
    """

    def __init__(self, config: MqttConfig, credentials: Credentials) -> None:
        self.acknowledged = 0
        self.inboxes = defaultdict[str, deque[bytes]](deque)
        self._url = url = config.url
        self._subscribing = False
        try:
            self.connection = Connection(config, credentials, f"milkwatch{secrets.token_hex(7)}", clean=True)
        except (ssl.SSLError, ConnectionResetError) as error:
            raise BrokerError(f"no secure connection to the broker at {url}: {error}") from None
        except OSError as error:
            cause = error.strerror or error
            raise NoBrokerError(f"nothing answers at {url} ({cause}); is a broker running there?") from None

    def subscribe(self, topic: str) -> None:
        self._subscribing = True
        self.connection.subscribe([topic])
        self.wait_until(lambda: not self._subscribing)

    def publish(self, topic: str, payload: bytes) -> None:
        """Publish at QoS 1, once the broker has room for it."""
        connection = self.connection
        self.wait_until(lambda: len(connection.in_flight) < min(WINDOW, connection.window))
        connection.publish(topic, payload)
        connection.flush()

    def sleep(self, seconds: float) -> None:
        """Wait, and keep the connection alive meanwhile."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self.receive(min(left, KEEPALIVE_SECONDS))

    def wait_until(self, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not done():
            if time.monotonic() > deadline:
                raise BrokerError(f"the broker at {self._url} did not answer within {PATIENCE_SECONDS:g} s")
            self.receive(KEEPALIVE_SECONDS)

    def receive(self, timeout: float) -> None:
        """Deal with what arrives first, within `timeout`. Raises BrokerError at a refusal or a lost connection."""
        for packet in self.connection.wait(timeout):
            match packet:
                case Closed(reason):
                    raise BrokerError(f"no connection to the broker at {self._url}: {reason}")
                case PubAck(refusal=str(refusal)):
                    raise BrokerError(f"the broker at {self._url} refused a spectrum: {refusal}")
                case PubAck():
                    self.acknowledged += 1
                case SubAck():
                    self._subscribing = False
                case Message():
                    self.inboxes[packet.topic].append(packet.payload)
                    if packet.qos:
                        self.connection.acknowledge(packet.packet_id)


@contextmanager
def connected(config: MqttConfig, credentials: Credentials) -> Iterator[Client]:
    """A client whose messages have all been acknowledged by the time the block ends without an error."""
    client = Client(config, credentials)
    try:
        client.wait_until(lambda: client.connection.accepted)
        yield client
        client.wait_until(lambda: not client.connection.in_flight)
    finally:
        client.connection.disconnect()
