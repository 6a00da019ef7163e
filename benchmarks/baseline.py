"""The daemon that people write from tutorials: paho's callback, `json`, QoS 1, and nothing stored.

python -m benchmarks.baseline PORT MODEL.onnx INSTRUMENT
"""

import json
import socket
import sys
from pathlib import Path
from typing import Any

import numpy as np
from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion

from milkwatch_edge.model.runner import open_session


def main(port: str, model: str, instrument: str) -> None:
    session = open_session(Path(model).read_bytes())
    card = json.loads(session.get_modelmeta().custom_metadata_map["milkwatch"])
    names = [target["name"] for target in card["targets"]]
    limits = card["limits"]

    def on_message(client: mqtt.Client, _: object, message: mqtt.MQTTMessage) -> None:
        if message.topic.endswith("/f32"):
            reading: dict[str, Any] = {"values": np.frombuffer(message.payload, "<f4")}
        else:
            reading = json.loads(message.payload)
        spectra = np.array([reading["values"]], dtype=np.float64)
        values, t2, q = (
            each[0].tolist() for each in session.run(["values", "t2", "q"], {"spectra": spectra})
        )
        result = {
            "id": reading.get("id"),
            "values": dict(zip(names, values, strict=True)),
            "t2": t2,
            "q": q,
            "quality": "good" if t2 <= limits["t2"] and q <= limits["q"] else "uncertain",
        }
        client.publish(f"milkwatch/{instrument}/result", json.dumps(result), qos=1)

    def on_socket_open(_: object, __: object, sock: Any) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    client = mqtt.Client(CallbackAPIVersion.VERSION2)
    client.on_socket_open = on_socket_open
    client.on_message = on_message
    client.on_subscribe = lambda *_: print("subscribed to", instrument, flush=True)
    client.connect("127.0.0.1", int(port))
    client.subscribe(f"milkwatch/{instrument}/spectrum/#", qos=1)
    client.loop_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
