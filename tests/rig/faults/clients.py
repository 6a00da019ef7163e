"""The two ends of a trial. Neither adds a loss or a repeat of its own to the count."""

import socket
from collections.abc import Callable
from datetime import datetime

import orjson
from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion

from tests.rig.client import Collector
from tests.rig.faults.tally import Answer
from tests.rig.processes import wait_until

WINDOW = 200  # unacknowledged at once: far below paho's 65,535 packet identifiers
KEEPALIVE = 3600  # the client runs only while it sends


class Instrument:
    """Publishes each number once, at QoS 1, from the caller's thread.

    A reading that is unacknowledged when the connection ends is given up, as one sent again would be a new reading
    to the daemon. The broker may or may not have it, so it is never counted as lost.
    """

    def __init__(self, port: int, payload: Callable[[int], bytes]) -> None:
        self.acknowledged: list[int] = []
        self._port = port
        self._payload = payload
        self._next = 0
        self._open: dict[int, int] = {}  # packet identifier -> number
        self._client: mqtt.Client | None = None

    def send(self, count: int) -> None:
        """Returns once the broker has acknowledged that many more."""
        goal = len(self.acknowledged) + count
        while missing := goal - len(self.acknowledged):
            client = self._client = self._client or wait_until(self._connected, "the broker")
            for _ in range(min(WINDOW, missing) - len(self._open)):
                mid = client.publish("milkwatch/line1/spectrum", self._payload(self._next), 1).mid
                self._open[mid] = self._next
                self._next += 1
            if client.loop(0.1):
                self.close()

    def close(self) -> None:
        if self._client and (sock := self._client.socket()):
            sock.close()
        self._client = None
        self._open = {}

    def _connected(self) -> mqtt.Client | None:
        client = mqtt.Client(CallbackAPIVersion.VERSION2)
        client.max_inflight_messages = 0
        client.on_publish = lambda _, __, mid, *___: self.acknowledged.append(self._open.pop(mid))
        try:
            client.connect("127.0.0.1", self._port, KEEPALIVE)
        except OSError:
            return None
        sock = client.socket()
        assert isinstance(sock, socket.socket)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return client


class Consumer:
    """Hears results in a persistent session.

    After a restart the broker may deliver one again by itself. That copy has the DUP flag and the packet identifier
    of the first, which the daemon's own repeats have not, and it is left out.
    """

    def __init__(self, port: int) -> None:
        self._collector = Collector(port, ("milkwatch/line1/result",))
        self._answers: list[Answer] = []
        self._highest = -1
        self._deliveries: set[tuple[int, str]] = set()

    def answers(self) -> list[Answer]:
        """All so far, in order of arrival."""
        heard = self._collector.heard
        fresh = heard[:]
        del heard[: len(fresh)]
        for each in fresh:
            result = orjson.loads(each.payload)
            if not (each.dup and (each.mid, result["uid"]) in self._deliveries):
                self._deliveries.add((each.mid, result["uid"]))
                assert result["values"], f"a sound spectrum got no values: {result}"
                received = datetime.fromisoformat(result["received"]).timestamp()
                self._answers.append(Answer(int(result["id"]), result["uid"], received))
                self._highest = max(self._highest, self._answers[-1].number)
        return self._answers

    def has_reached(self, number: int) -> bool:
        """Whether that reading or a later one is answered."""
        return bool(self.answers()) and self._highest >= number

    def close(self) -> None:
        self._collector.close()
