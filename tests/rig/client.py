"""An MQTT client that plays the instrument and SCADA."""

import json
import socket
import threading
import time
import uuid
from typing import Any, NamedTuple

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion

from tests.rig.processes import PATIENCE, wait_until


class Heard(NamedTuple):
    topic: str
    payload: bytes
    at: float
    mid: int
    dup: bool


class Collector:
    """Keeps all it hears on `topics`, in a persistent session that outlives a restart of the broker."""

    def __init__(
        self, port: int, topics: tuple[str, ...] = ("milkwatch/+/result", "milkwatch/edge/+/status")
    ):
        self.heard: list[Heard] = []
        subscribed = threading.Event()
        self._client = mqtt.Client(CallbackAPIVersion.VERSION2, uuid.uuid4().hex, clean_session=False)
        self._client.reconnect_delay_set(1, 1)
        self._client.on_socket_open = _no_delay
        self._client.on_connect = lambda client, *_: client.subscribe([(topic, 1) for topic in topics])
        self._client.on_subscribe = lambda *_: subscribed.set()
        self._client.on_message = lambda _, __, message: self.heard.append(
            Heard(
                message.topic,
                bytes(message.payload),
                at=time.perf_counter(),
                mid=message.mid,
                dup=message.dup,
            )
        )
        self._client.connect("127.0.0.1", port)
        self._client.loop_start()
        assert subscribed.wait(PATIENCE)

    def send(
        self, payload: object, topic: str = "milkwatch/line1/spectrum", qos: int = 1, retain: bool = False
    ) -> mqtt.MQTTMessageInfo:
        """Publish bytes as they are, and anything else as JSON."""
        content = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        return self._client.publish(topic, content, qos, retain)

    def messages(self, suffix: str) -> list[dict[str, Any]]:
        """Everything heard so far on topics with that ending, repeats included."""
        return [json.loads(heard.payload) for heard in list(self.heard) if heard.topic.endswith(suffix)]

    def results(self, count: int, suffix: str = "/result") -> list[dict[str, Any]]:
        """The results in order, one for each `uid`, once there are at least `count`."""
        found: dict[str, dict[str, Any]] = {}
        read = 0

        def enough() -> bool:
            nonlocal read
            for heard in self.heard[read:]:
                read += 1
                if heard.topic.endswith(suffix):
                    result = json.loads(heard.payload)
                    found.setdefault(result["uid"], result)
            return len(found) >= count

        try:
            wait_until(enough, f"{count} results")
        except TimeoutError as error:
            raise TimeoutError(f"{error}, and got {len(found)}") from None
        return list(found.values())

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()


def _no_delay(_client: object, _userdata: object, sock: Any) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
