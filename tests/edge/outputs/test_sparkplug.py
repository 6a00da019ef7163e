"""Against Mosquitto. Eclipse Tahu's generated module decodes every payload and encodes every command."""

import os
import re
import signal
import socket
import threading
import time
from types import SimpleNamespace
from typing import Any, NamedTuple

import pytest
from paho.mqtt.client import Client
from sparkplub_b_packets.core.sparkplug_b_pb2 import Payload

from milkwatch_edge.model.card import Target
from milkwatch_edge.outputs.sparkplug import node, session, wire
from milkwatch_edge.outputs.sparkplug.device import Device
from milkwatch_edge.readings.result import Identified
from tests.rig.bench import record
from tests.rig.manual import ROOT
from tests.rig.processes import PATIENCE, wait_until
from tests.rig.tiny_model import scan, spectrum, write_model

TABLE = '[sparkplug]\ngroup = "dairy"\n'
STATE, NCMD = "spBv1.0/STATE/scada", "spBv1.0/dairy/NCMD/test"
GOOD, STALE, BAD = 192, 500, 0
SHIPPED_ACL = (ROOT / "deploy/mosquitto.acl").read_text()
NODE_DENIED = re.sub(r"^topic readwrite spBv1.*\n", "", SHIPPED_ACL, flags=re.M)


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
        self.send({"id": label, "values": scan(fat), **fields})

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
            if each.kind == "DDEATH":
                del declared[each.device]
                continue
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
    daemon.wait_for_metric("milkwatch_sparkplug_online", 1)

    host.measure("far", 8)
    host.send({"id": "short", "values": [1, 2]})
    host.measure("old", 4.1, time=1.7e9)
    host.measure("good", 4.2)
    good, far, short, old = (host.data(id=label) for label in ("good", "far", "short", "old"))
    assert [each.historical for each in (good, far, short, old)] == [False, False, False, True]
    assert (good.tag("values/fat"), good.value("quality")) == ((pytest.approx(4.2), GOOD), "good")
    assert (good.value("low/fat"), good.value("high/fat")) == pytest.approx((4.1, 4.3))
    assert (far.tag("uncertain/fat"), far.value("quality")) == ((pytest.approx(8), STALE), "uncertain")
    assert far.tag("values/fat") == good.tag("uncertain/fat") == (None, BAD)
    assert far.value("t2_ratio") == pytest.approx(16 / 9, rel=1e-4)
    assert (short.tag("values/fat"), short.value("reasons")) == ((None, BAD), "axis")
    assert old.metric("values/fat").timestamp == 1.7e12
    assert host.data(smoothed_quality="good").tag("smoothed/fat") == (pytest.approx(4.2), GOOD)

    def shown():
        live = [each for each in host.said() if each.device and each.payload.metrics]
        live = [each for each in live if not each.historical]
        return [[m.tag(name) for m in live if m.metric(name)][-1] for name in ("values/fat", "smoothed/fat")]

    host.data(reasons="silent")
    wait_until(lambda: shown() == [(None, BAD)] * 2, "silence to show")
    host.measure("again", 4.3)
    wait_until(lambda: shown() == [(pytest.approx(4.3), GOOD)] * 2, "a good value")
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

    host.measure("missed", 4.1)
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


def test_a_silent_device_dies_and_is_born_again_for_each_reading_that_it_owes(
    host, collector, mosquitto, make_daemon, model_file
):
    settings = f'silent_seconds = 1\n{TABLE}primary_host = "scada"'
    daemon = make_daemon(mosquitto.url, model_file, instrument=settings).start()
    for number in range(150):  # more than one turn replays
        host.measure(number, 3 + number / 200)
    collector.results(150)
    daemon.wait_for_metric("milkwatch_alarm", 1, alarm="silent")
    host.send({"online": True, "timestamp": 1}, STATE, retain=True)
    host.wait("DDEATH")
    assert [each.value("id") for each in host.said("DDATA")] == [str(number) for number in range(150)]

    host.measure("backlog", 4.1, time=1.7e9)
    assert host.wait("DBIRTH", 2).tag("values/fat") == (None, BAD)
    assert host.data(id="backlog").historical
    host.wait("DDEATH", 2)

    host.measure("live", 4.2)
    assert host.wait("DBIRTH", 3).tag("values/fat") == (pytest.approx(4.2), GOOD)
    host.wait("DDEATH", 3)
    assert [each.tag("values/fat") for each in host.said("DDATA") if each.metric("quality")][-1] == (
        None,
        BAD,
    )
    assert len(host.said("NBIRTH")) == 1


def test_a_device_and_its_metrics_have_names_that_ignition_accepts(
    host, mosquitto, make_daemon, model, tmp_path
):
    fat, protein = model.card.targets
    targets = (Target(**dict(fat) | {"name": "fat %", "unit": "%"}), protein)
    file = write_model(tmp_path / "named.onnx", targets=targets)
    make_daemon(mosquitto.url, file, instrument=TABLE, lines=["line.1"]).start()
    birth = host.wait("DBIRTH")
    assert birth.device == "line_1_fb53"
    assert birth.properties("values/fat_d5ff")["engUnit"] == "%"
    host.send({"id": "a", "values": spectrum(4.2)}, "milkwatch/line.1/spectrum")
    assert host.data(id="a").value("values/fat_d5ff") == pytest.approx(4.2)


@pytest.fixture
def plant(make_broker, make_collector, make_daemon, model_file, tmp_path, monkeypatch):
    """Starts a broker with an ACL, and a host, an instrument and a daemon that each have their own user."""

    def log_in(user, *topics):
        connect = Client.connect
        with monkeypatch.context() as patch:
            patch.setattr(Client, "connect", lambda c, *to: c.username_pw_set(user) or connect(c, *to))
            return make_collector(broker.port, *topics)

    def set_acl(text):
        reloads = broker.log.count("Reloading config")
        acl.write_text(text)
        os.kill(broker.pid, signal.SIGHUP)
        broker.wait_for_log("Reloading config", reloads + 1)

    def start(text, protocol="5", table=TABLE):
        acl.write_text(text)
        broker.start()
        settings = f'username = "milkwatch"\nprotocol = "{protocol}"'
        return SimpleNamespace(
            host=Host(log_in("scada", "spBv1.0/dairy/+/test/#")),
            instrument=Host(log_in("line1")),
            daemon=make_daemon(broker.url, model_file, mqtt=settings, instrument=table).start(),
            set_acl=set_acl,
        )

    acl = tmp_path / "acl"
    broker = make_broker(f"allow_anonymous true\nacl_file {acl}")
    return start


def test_the_shipped_acl_serves_the_node_and_its_host(plant):
    site = plant(SHIPPED_ACL, table=f'{TABLE}primary_host = "scada"')
    site.host.send({"online": True, "timestamp": 1}, STATE, retain=True)
    site.daemon.wait_for_metric("milkwatch_sparkplug_online", 1)
    site.instrument.measure("a")
    site.host.data(id="a")
    rebirth = Payload(metrics=[{"name": "Node Control/Rebirth", "boolean_value": True}])
    site.host.send(rebirth.SerializeToString(), NCMD)
    site.host.wait("DBIRTH", 2)
    site.daemon.stop()
    site.host.wait("NDEATH")
    site.host.check_rules()


@pytest.mark.parametrize(("protocol", "restart"), [("5", False), ("3.1.1", True)])
def test_a_denied_node_is_offline_and_replays_once_the_acl_is_mended(protocol, restart, plant):
    site = plant(NODE_DENIED, protocol)
    site.instrument.measure("denied")
    site.daemon.wait_for_metric("milkwatch_readings_total", 1)
    site.daemon.wait_for_log("read and write 'spBv1.0/dairy/+/test/#'")
    assert site.daemon.metric("milkwatch_sparkplug_online") == 0
    assert "Sparkplug: online" not in site.daemon.log
    if restart:
        site.daemon.stop()
    site.set_acl(SHIPPED_ACL)
    if restart:
        site.daemon.start()
    wait_until(lambda: [m for m in site.host.said("DDATA") if m.value("id") == "denied"], "the replay")
    site.daemon.wait_for_metric("milkwatch_sparkplug_online", 1)


def test_data_that_is_denied_after_the_births_is_replayed_too(plant):
    site = plant(SHIPPED_ACL)
    site.daemon.wait_for_metric("milkwatch_sparkplug_online", 1)
    site.set_acl(NODE_DENIED)
    site.instrument.measure("denied")
    site.daemon.wait_for_metric("milkwatch_sparkplug_online", 0)
    site.set_acl(SHIPPED_ACL)
    assert site.host.data(id="denied").historical


def test_a_node_that_may_write_but_not_read_its_topics_keeps_publishing(plant):
    site = plant(f"{NODE_DENIED}\nuser milkwatch\ntopic write spBv1.0/dairy/+/test/#\n")
    site.daemon.wait_for_log("did not come back")
    site.instrument.measure("a")
    assert not site.host.data(id="a").historical
    site.host.wait("NDATA")
    assert len(site.host.said("NBIRTH")) == 1
    site.host.check_rules()


def decoded(metrics):
    return Said("DDATA", "line1", Payload.FromString(wire.encode(metrics, 1, 1)))


@pytest.fixture
def line(make_bench):
    """With a class column beside its two targets."""
    line = make_bench().line
    line.instrument.columns += ("species",)
    return line


GOAT = {"values": {"fat": 0}, "intervals": {"fat": (-1, 1)}, "classes": {"species": Identified("goat", 0.9)}}


def test_a_class_is_text_and_a_target_that_the_product_lacks_is_bad(line):
    said = decoded(Device(line).historical(record(1, **GOAT).result))
    assert [said.tag(f"values/{name}") for name in line.instrument.columns] == [
        (0, GOOD),
        (None, BAD),
        ("goat", GOOD),
    ]
    assert said.tag("probability/species") == (0.9, GOOD)


def test_a_doubtful_number_is_only_under_uncertain_whether_live_or_historical(line):
    result = record(1, **GOAT, quality="uncertain", reasons=("time",)).result
    line = line._replace(latest=result)
    for metrics in (
        Device(line).birth(line),
        Device(line).reading(result, line),
        Device(line).historical(result),
    ):
        given = {each.name: each.value for each in metrics if "/" in each.name and each.value is not None}
        assert given == {"uncertain/fat": 0, "uncertain/species": "goat"}
        assert decoded(metrics).tag("values/fat") == (None, BAD)


def test_smoothed_values_are_sent_only_when_they_change_and_only_if_good(make_bench, monkeypatch):
    monkeypatch.setattr("milkwatch_edge.outputs.sparkplug.device.SMOOTHED_SECONDS", 0)
    bench = make_bench()
    bench.read(4)
    device = Device(bench.line)
    device.birth(bench.line)
    assert device.changes(bench.line) == []
    bench.read(5)
    assert decoded(device.changes(bench.line)).tag("smoothed/fat") == (pytest.approx(4.5), GOOD)
    bench.state(b"?")
    assert decoded(device.changes(bench.line)).tag("smoothed/fat") == (None, BAD)


def test_any_targets_get_valid_and_distinct_names_and_valid_ones_stay(line):
    valid = ["fat", "C18:1", "a_b", "Eiweiß", "脂肪", "fat (g/100g)", "fat_d5ff", "x"]
    others = ["fat %", "fat &", "a.b", "a=b", "x/y", "/a", "a//b", "%", " a", "fat ", "m²", "a\n", "pH", "PH"]
    line.instrument.columns = (*others, *valid)
    metrics = Device(line).birth(line)
    names = [each.name.removeprefix("values/") for each in metrics if each.name.startswith("values/")]
    assert names[len(others) :] == valid
    assert len({name.lower() for name in names}) == len(line.instrument.columns)
    for name in names[: len(others)]:
        assert re.fullmatch(r"[A-Za-z0-9_]+", name)


def test_a_connect_that_hangs_or_fails_holds_up_no_cycle_and_uses_no_number(
    make_context, monkeypatch, caplog
):
    connecting, released = threading.Event(), threading.Event()

    def hang(*_, **__):
        connecting.set()
        raise OSError("released" if released.wait(PATIENCE) else "the cycle waited")

    monkeypatch.setattr(node, "Connection", hang)
    edge = node.SparkplugOutput(context := make_context(tables=TABLE))
    edge.publish()
    assert connecting.wait(PATIENCE)
    edge.publish()
    released.set()
    wait_until(lambda: edge.publish() or "offline" in caplog.text, "the failure")
    assert "released" in caplog.text
    assert context.store.get(node.BD_SEQ) is None


def test_connect_carries_the_will_and_leaves_only_once_its_number_is_stored(make_context, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE)
        context = make_context(f"mqtt://127.0.0.1:{server.getsockname()[1]}", TABLE)
        context.store.put(node.BD_SEQ, 255)
        edge, peers, commit = node.SparkplugOutput(context), [], context.store.commit

        def commit_in_silence():
            peers.append(server.accept()[0])
            with pytest.raises(BlockingIOError):
                peers[0].recv(1, socket.MSG_DONTWAIT)
            commit()

        monkeypatch.setattr(context.store, "commit", commit_in_silence)
        wait_until(lambda: edge.publish() or peers, "the commit")
        with peers[0] as peer:
            connect = peer.recv(1000)
    assert connect[9] == 0b00001110  # the flags: a will at QoS 1, not retained, and a clean session
    will = Payload.FromString(connect.partition(b"spBv1.0/dairy/NDEATH/test")[2][2:])
    assert [(each.name, each.long_value) for each in will.metrics] == [("bdSeq", 255)]
    assert context.store.get(node.BD_SEQ) == 0


def test_a_reading_is_replayed_until_the_host_has_outlived_its_delivery(make_bench, monkeypatch):
    def add(count):
        for _ in range(count):
            bench.read()
        bench.store.commit()

    def new_session():
        return node.Progress(bench.store.cursor(node.CURSOR), has_host=True)

    def numbers(records):
        return [each.number for each in records]

    bench, clock = make_bench(), SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(node, "time", clock)
    add(2)
    assert new_session().old_readings() == []  # these came before Sparkplug was switched on
    add(2)
    progress = new_session()
    add(1)
    assert (numbers(progress.new_readings()), progress.sent) == ([5], 2)
    assert (numbers(progress.old_readings()), progress.sent) == ([3, 4], 5)
    progress.confirm(4)
    assert numbers(new_session().old_readings()) == [3, 4, 5]
    clock.monotonic = lambda: node.HOST_DOUBT_SECONDS
    progress.confirm(5)
    assert numbers(new_session().old_readings()) == [5]


def test_a_slow_or_reordered_echo_counts_but_none_after_a_missing_one(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(session, "time", clock)
    sent = session.Echoes()
    for topic in "abcde":
        sent.expect(topic, topic.encode())
    for now, topic, returned in [(4, "a", 1), (8, "c", 1), (9, "b", 3), (13, "e", 3)]:
        clock.monotonic = lambda now=now: now
        sent.receive(topic.encode())
        sent.expire()
        assert (sent.returned, sent.missing) == (returned, None)
    clock.monotonic = lambda: 15
    sent.expire()
    sent.expect("f", b"f")
    sent.receive(b"f")
    assert (sent.returned, sent.missing) == (3, "d")
