"""Against Mosquitto. Eclipse Tahu's generated module decodes every payload and encodes every command."""

import socket
import threading
import time
from contextlib import closing
from types import SimpleNamespace
from typing import Any, NamedTuple

import pytest
from prometheus_client import CollectorRegistry
from sparkplub_b_packets.core.sparkplug_b_pb2 import Payload

from milkwatch_edge.card import Target
from milkwatch_edge.config import MqttConfig, SparkplugConfig
from milkwatch_edge.credentials import Credentials
from milkwatch_edge.history import Row
from milkwatch_edge.line import Line
from milkwatch_edge.sparkplug import bookmark, node, wire
from milkwatch_edge.sparkplug.device import Device
from milkwatch_edge.store import Store
from tests.rig.processes import PATIENCE, wait_until
from tests.rig.tiny_model import spectrum, write_model

TABLE = '[sparkplug]\ngroup = "dairy"\n'
STATE, NCMD = "spBv1.0/STATE/scada", "spBv1.0/dairy/NCMD/test"
GOOD, STALE, BAD = 192, 500, 0


class Said(NamedTuple):
    kind: str
    device: str | None
    payload: Any

    def metric(self, name):
        return next((each for each in self.payload.metrics if each.name == name), None)

    def value(self, name):
        if (metric := self.metric(name)) is None or metric.is_null:
            return None
        return getattr(metric, metric.WhichOneof("value"))

    def properties(self, name):
        found = self.metric(name).properties
        return {k: getattr(v, v.WhichOneof("value")) for k, v in zip(found.keys, found.values, strict=True)}

    def tag(self, name):
        return self.value(name), self.properties(name)["Quality"]

    @property
    def historical(self):
        (flag,) = {each.is_historical for each in self.payload.metrics}
        return flag


class Host:
    def __init__(self, collector):
        self._collector, self.send, self._said = collector, collector.send, []

    def said(self, kind=None):
        for heard in self._collector.heard[len(self._said) :]:
            _, _, what, _, *device = heard.topic.split("/")
            payload = None if what == "NCMD" else Payload.FromString(heard.payload)
            self._said.append(Said(what, device[0] if device else None, payload))
        return [each for each in self._said if each.payload is not None and kind in (None, each.kind)]

    def wait(self, kind, count=1):
        return wait_until(lambda: self.said(kind)[count - 1 : count], f"{kind} {count}")[0]

    def data(self, **values):
        def matching():
            return [m for m in self.said("DDATA") if all(m.value(k) == v for k, v in values.items())]

        return wait_until(matching, f"DDATA with {values}")[0]

    def measure(self, label, fat=4.0, **fields):
        self.send({"id": label, "values": spectrum(fat), **fields})

    def check_rules(self):
        """Those that hold for any stream: numbering, births before data, and live times that never go back."""
        seq, declared, times = None, {}, {}
        for each in self.said():
            if each.kind == "NDEATH":
                assert not each.payload.HasField("seq")
                seq = None
                continue
            if each.kind == "NBIRTH":
                seq, declared, times = 0, {}, {}
            assert each.payload.HasField("seq")
            assert each.payload.seq == seq
            assert abs(each.payload.timestamp / 1000 - time.time()) < 300
            seq = (seq + 1) % 256
            types = {metric.name: metric.datatype for metric in each.payload.metrics}
            if each.kind.endswith("BIRTH"):
                declared[each.device] = types
            assert types.items() <= declared[each.device].items()
            for metric in each.payload.metrics:
                assert metric.is_null != bool(metric.WhichOneof("value"))
                if not metric.is_historical:
                    assert metric.timestamp >= times.get((each.device, metric.name), 1)
                    times[each.device, metric.name] = metric.timestamp


@pytest.fixture
def host(mosquitto, make_collector):
    host = Host(make_collector(mosquitto.port, "spBv1.0/dairy/+/test/#"))
    yield host
    host.check_rules()


def test_a_host_sees_each_verdict_and_no_good_value_outlasts_the_line(
    host, mosquitto, make_daemon, model_file
):
    settings = f"silent_seconds = 1.5\nsettle_seconds = 0\n{TABLE}"
    daemon = make_daemon(mosquitto.url, model_file, instrument=settings).start()
    birth = host.wait("NBIRTH")
    assert [(m.name, m.datatype) for m in birth.payload.metrics] == [
        ("bdSeq", 4),
        ("Node Control/Rebirth", 11),
    ]
    assert (birth.value("bdSeq"), birth.value("Node Control/Rebirth")) == (0, False)
    assert host.wait("DBIRTH").tag("values/fat") == (None, BAD)
    assert daemon.metric("milkwatch_sparkplug_online") == 1

    host.measure("far", 8)
    host.send({"id": "short", "values": [1, 2]})
    host.measure("old", time=1.7e9)
    host.measure("good", 4.2)
    good, far, short, old = (host.data(id=label) for label in ("good", "far", "short", "old"))
    assert [each.historical for each in (good, far, short, old)] == [False, False, False, True]
    assert (good.tag("values/fat"), good.value("quality")) == ((pytest.approx(4.2), GOOD), "good")
    assert (good.value("low/fat"), good.value("high/fat")) == pytest.approx((4.1, 4.3))
    assert (far.tag("values/fat"), far.value("quality")) == ((pytest.approx(8), STALE), "uncertain")
    assert far.value("t2_ratio") == pytest.approx(16 / 9, rel=1e-4)
    assert (short.tag("values/fat"), short.value("reasons")) == ((None, BAD), "axis")
    assert old.metric("values/fat").timestamp == 1.7e12
    assert host.data(smoothed_quality="good").tag("smoothed/fat") == (pytest.approx(4.2), GOOD)

    def shown():
        live = [each for each in host.said("DDATA") if not each.historical]
        return [[m.tag(name) for m in live if m.metric(name)][-1] for name in ("values/fat", "smoothed/fat")]

    host.data(reasons="silent")
    wait_until(lambda: shown() == [(None, BAD)] * 2, "silence to show")
    host.measure("again", 4.2)
    wait_until(lambda: shown() == [(pytest.approx(4.2), GOOD)] * 2, "a good value")
    host.send({"mode": "cleaning"}, "milkwatch/line1/state")
    host.data(reasons="cleaning")
    assert shown() == [(None, BAD)] * 2


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_each_session_dies_with_its_own_number_and_the_next_replays_what_was_missed(
    protocol, host, make_collector, mosquitto, make_daemon, model_file
):
    daemon = make_daemon(mosquitto.url, model_file, mqtt=f'protocol = "{protocol}"', instrument=TABLE).start()
    host.wait("DBIRTH")
    host.measure("seen")
    host.data(id="seen")
    assert daemon.stop() == 0
    assert host.wait("NDEATH").value("bdSeq") == 0
    assert f"as milkwatch-test-sparkplug (p{5 if protocol == '5' else 2}, c1" in mosquitto.log  # clean

    host.measure("missed")
    daemon.start()
    assert host.wait("NBIRTH", 2).value("bdSeq") == 1
    assert host.wait("DBIRTH", 2).tag("values/fat") == (None, BAD)
    assert host.data(id="missed").historical
    assert [each.value("id") for each in host.said("DDATA")].count("seen") == 1
    daemon.kill()
    wait_until(lambda: [each for each in host.said("NDEATH") if each.value("bdSeq") == 1], "the will")

    late = make_collector(mosquitto.port, "spBv1.0/#", "marker")
    late.send(b"", "marker")
    assert wait_until(lambda: late.heard, "the marker")[0].topic == "marker"  # nothing was retained


def test_it_waits_for_the_primary_host_and_leaves_with_it(
    host, collector, mosquitto, make_daemon, model_file
):
    def state(online, timestamp):
        host.send({"online": online, "timestamp": timestamp}, STATE, retain=True)

    state(False, 5)
    daemon = make_daemon(mosquitto.url, model_file, instrument=f'{TABLE}primary_host = "scada"').start()
    daemon.wait_for_log("waiting for the primary host")
    host.send(b"ONLINE", STATE)
    for number in range(270):  # enough for `seq` to wrap
        host.measure(number, 3 + number / 200)
    results = collector.results(270)
    daemon.wait_for_log("is not JSON with")
    assert not host.said()

    state(True, 10)
    host.data(id="269")
    replayed = [each for each in host.said("DDATA") if each.historical]
    assert [(each.value("uid"), each.value("values/fat")) for each in replayed] == [
        (each["uid"], each["values"]["fat"]) for each in results
    ]

    state(False, 9)  # the will of an earlier session
    host.send(
        Payload(metrics=[{"name": "Node Control/Rebirth", "boolean_value": True}]).SerializeToString(), NCMD
    )
    assert host.wait("NBIRTH", 2).value("bdSeq") == 0
    assert not host.said("NDEATH")

    host.measure("in doubt")
    assert not host.data(id="in doubt").historical
    state(False, 10)
    assert host.wait("NDEATH").value("bdSeq") == 0
    state(True, 20)
    assert host.wait("NBIRTH", 3).value("bdSeq") == 1
    wait_until(
        lambda: [m for m in host.said("DDATA") if m.value("id") == "in doubt" and m.historical], "a replay"
    )


def test_only_a_request_or_a_new_set_of_metrics_brings_new_births(
    host, mosquitto, make_daemon, model, model_file, tmp_path
):
    def reload(text, count):
        daemon.config.write_text(text)
        daemon.reload(count)

    daemon = make_daemon(mosquitto.url, model_file, instrument=TABLE).start()
    first = daemon.config.read_text()
    host.wait("DBIRTH")
    host.send(b"\xff\xff not protobuf", NCMD)
    host.send(
        Payload(metrics=[{"name": "Node Control/Rebirth", "boolean_value": False}]).SerializeToString(), NCMD
    )
    reload(first, 1)
    host.measure("a")
    host.data(id="a")
    assert len(host.said("NBIRTH")) == 1

    reload(f'{first}[[instruments]]\nname = "line2"\nmodel = "{model_file}"', 2)
    assert host.wait("DBIRTH", 2).tag("values/fat") == (pytest.approx(4), GOOD)
    assert host.wait("DBIRTH", 3).device == "line2"
    reload(first, 3)
    assert host.wait("DDEATH").device == "line2"
    targets = tuple(Target(**dict(each) | {"unit": "%"}) for each in model.card.targets)
    reload(first.replace(str(model_file), str(write_model(tmp_path / "units.onnx", targets=targets))), 4)
    assert host.wait("DBIRTH", 5).properties("values/fat")["engUnit"] == "%"
    assert [each.value("bdSeq") for each in host.said("NBIRTH")] == [0] * 4


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "state")) as store:
        yield store


def test_a_class_is_text_and_a_target_that_the_product_lacks_is_bad(store, make_instrument):
    instrument = make_instrument()
    instrument.outputs += ("species",)
    result = b"""{"quality": "good", "reasons": [], "values": {"fat": 0}, "intervals": {"fat": [-1, 1]},
        "classes": {"species": {"label": "goat", "probability": 0.9}}}"""
    metrics = Device(Line(instrument, store)).past(Row(1, "line1", "u", None, 9, 9, None, None, result, b""))
    said = Said("DDATA", "line1", Payload.FromString(wire.encode(metrics, 1, 1)))
    assert [said.tag(f"values/{name}") for name in instrument.outputs] == [
        (0, GOOD),
        (None, BAD),
        ("goat", GOOD),
    ]
    assert said.tag("probability/species") == (0.9, GOOD)


def make_node(store, port):
    config = SimpleNamespace(mqtt=MqttConfig(url=f"mqtt://127.0.0.1:{port}", protocol="3.1.1"))
    daemon = SimpleNamespace(plant=SimpleNamespace(config=config, credentials=Credentials(None, None)))
    return node.Node(SparkplugConfig(group="dairy"), "test", "id", daemon, store, CollectorRegistry())


def test_a_connect_that_hangs_or_fails_holds_up_no_turn_and_uses_no_number(store, monkeypatch, caplog):
    dialling, released = threading.Event(), threading.Event()

    def hang(*_, **__):
        dialling.set()
        raise OSError("released" if released.wait(PATIENCE) else "the turn waited")

    monkeypatch.setattr(node, "Connection", hang)
    edge = make_node(store, 1)
    edge.turn()
    assert dialling.wait(PATIENCE)
    edge.turn()
    released.set()
    wait_until(lambda: edge.turn() or "offline" in caplog.text, "the failure")
    assert "released" in caplog.text
    assert store.recall(node.BD_SEQ) is None


def test_connect_carries_the_will_and_leaves_only_once_its_number_is_stored(store, monkeypatch):
    store.remember(node.BD_SEQ, 255)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE)
        edge, peers, commit = make_node(store, server.getsockname()[1]), [], store.commit

        def commit_in_silence():
            peers.append(server.accept()[0])
            with pytest.raises(BlockingIOError):
                peers[0].recv(1, socket.MSG_DONTWAIT)
            commit()

        monkeypatch.setattr(store, "commit", commit_in_silence)
        wait_until(lambda: edge.turn() or peers, "the commit")
        with peers[0] as peer:
            connect = peer.recv(1000)
            edge.stop()
    assert connect[9] == 0b00001110  # the flags: a will at QoS 1, not retained, and a clean session
    will = Payload.FromString(connect.partition(b"spBv1.0/dairy/NDEATH/test")[2][2:])
    assert [(each.name, each.long_value) for each in will.metrics] == [("bdSeq", 255)]
    assert store.recall(node.BD_SEQ) == 0


def test_a_reading_is_replayed_until_the_host_has_outlived_its_delivery(store, monkeypatch):
    def add(count):
        for _ in range(count):
            number = store.history.last + 1
            store.history.add(Row(number, "line1", f"u{number}", None, now, now, None, None, b"{}", b"{}"))
        store.commit()

    def backlog():
        return [row.number for row in bookmark.Bookmark(store, True).old_rows()]

    now, clock = time.time(), SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(bookmark, "time", clock)
    add(2)
    assert backlog() == []  # these came before Sparkplug was switched on
    add(2)
    mark = bookmark.Bookmark(store, True)
    add(1)
    assert ([row.number for row in mark.new_rows()], mark.sent) == ([5], 2)
    assert ([row.number for row in mark.old_rows()], mark.sent) == ([3, 4], 5)
    mark.confirm(4)
    assert backlog() == [3, 4, 5]
    clock.monotonic = lambda: bookmark.HOST_DOUBT_SECONDS
    mark.confirm(5)
    assert backlog() == [5]
