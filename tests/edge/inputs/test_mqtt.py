from unittest.mock import Mock

from milkwatch_edge.inputs import mqtt
from milkwatch_edge.mqtt.connection import Message


def test_a_state_message_that_breaks_its_decoder_puts_the_state_in_doubt(make_context, monkeypatch):
    monkeypatch.setitem(mqtt.DECODERS, "state", Mock(side_effect=RuntimeError))
    message = Message(
        "milkwatch/line1/state", b"{}", packet_id=1, qos=1, dup=False, retain=False, time=0, monotonic=0
    )
    (change,) = mqtt.MqttInput(make_context())._decode(message)
    assert change.in_doubt == ("mode", "product")
