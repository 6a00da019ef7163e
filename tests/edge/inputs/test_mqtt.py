from dataclasses import replace
from unittest.mock import Mock

from milkwatch_edge.inputs import mqtt
from milkwatch_edge.metrics import Metrics
from milkwatch_edge.mqtt.connection import Message


def test_a_state_message_that_breaks_its_decoder_puts_the_state_in_doubt(make_context, monkeypatch):
    monkeypatch.setitem(mqtt.DECODERS, "state", Mock(side_effect=RuntimeError))
    message = Message(
        "milkwatch/line1/state", b"{}", packet_id=1, qos=1, dup=False, retain=False, time=0, monotonic=0
    )
    (change,) = mqtt.MqttInput(make_context())._decode(message)
    assert change.in_doubt == ("mode", "product")


def test_the_retained_state_is_read_anew_for_an_instrument_that_a_run_left_out(make_context):
    context = make_context()
    context.store.restored = False
    change = Message(
        "milkwatch/line1/state", b"{}", packet_id=1, qos=1, dup=False, retain=False, time=0, monotonic=0
    )
    retained = change._replace(retain=True)
    assert mqtt.MqttInput(context)._decode(change)

    def restarted(plant):
        return mqtt.MqttInput(replace(context, plant=plant, metrics=Metrics()))

    assert not restarted(context.plant)._decode(retained)
    restarted(replace(context.plant, instruments={}))
    assert restarted(context.plant)._decode(retained)
