"""The daemon as a process behind Mosquitto: what goes in and what comes out."""

import json
import signal
import socket
import subprocess
import sys
from itertools import product

import numpy as np
import pytest

from tests.rig.daemon import Daemon
from tests.rig.processes import PATIENCE, wait_until
from tests.rig.tiny_model import AXIS, Q_LIMIT, T2_LIMIT, scan, spectrum
from tests.rig.tools import need


def states(collector):
    return [status["state"] for status in collector.messages("/status")]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_spectrum_gets_the_documented_result(
    make_daemon, mosquitto, collector, model_file, model, protocol
):
    daemon = make_daemon(mosquitto.url, model_file, mqtt=f'protocol = "{protocol}"').start()
    collector.send({"id": "a17", "time": "2027-01-02T11:00:00+01:00", "values": spectrum(5, 3)})
    collector.send(np.array(spectrum(3, 3), "<f4").tobytes(), "milkwatch/line1/spectrum/f32")
    first, second = collector.results(2)

    assert first.pop("received").endswith("Z")
    assert first.pop("uid") != second["uid"]
    assert first == {
        "id": "a17",
        "instrument": "line1",
        "model": model.id,
        "time": "2027-01-02T10:00:00Z",
        "quality": "good",
        "reasons": [],
        "values": pytest.approx({"fat": 5, "protein": 3}),
        "intervals": {"fat": pytest.approx([4.9, 5.1]), "protein": pytest.approx([2.9, 3.1])},
        "t2": pytest.approx(1),
        "t2_limit": T2_LIMIT,
        "q": pytest.approx(0),
        "q_limit": Q_LIMIT,
    }
    assert (second["id"], second["time"], second["quality"]) == (None, None, "good")
    assert second["values"]["fat"] == pytest.approx(3, abs=1e-5)
    assert daemon.stop() == 0
    wait_until(lambda: states(collector) == ["online", "offline"], "the status to go offline")
    assert "WARNING" not in daemon.log


def test_bad_messages_get_results_in_order_and_harm_no_neighbour(daemon, collector):
    faults = {
        b"{": "malformed",
        b"": "malformed",
        b"[" * 100_000: "malformed",
        b"[1, 2]": "axis",
        json.dumps([None] * AXIS.size).encode(): "non_finite",
        json.dumps([0.5] * AXIS.size).encode(): "flat",
    }
    sent = [b" " * (5 << 20), *list(faults) * 50]  # more than the broker sends without an acknowledgement
    for number, payload in enumerate(sent):
        collector.send(payload)
        collector.send({"id": number, "values": scan()})
    results = collector.results(2 * len(sent))
    assert [(r["quality"], r["reasons"]) for r in results[::2]] == [
        ("bad", [faults.get(payload, "too_large")]) for payload in sent
    ]
    assert all(r["detail"] and r["values"] == {} and r["t2"] is r["q"] is None for r in results[::2])
    assert [(r["id"], r["quality"]) for r in results[1::2]] == [(str(n), "good") for n in range(len(sent))]


def test_instruments_keep_their_own_topics_and_fields(make_daemon, mosquitto, make_collector, model_file):
    other = f"""
        [[instruments]]
        name = "vat 2"
        model = "{model_file}"
        topics = {{ spectrum = "vendor/ftir", result = "scada/{{name}}/result" }}
        fields = {{ values = "scan.y", id = "sample", time = "ms" }}
        axis = {{ first = 1310, last = 1000, points = 32 }}
    """
    make_daemon(mosquitto.url, model_file, instrument=other).start()
    collector = make_collector(mosquitto.port, "+/+/result")
    collector.send({"sample": 7, "ms": 1798884000250, "scan": {"y": spectrum(5)[::-1]}}, "vendor/ftir")
    collector.send(spectrum(5)[::-1])
    vat, line = collector.results(2)
    assert [heard.topic for heard in collector.heard] == ["scada/vat 2/result", "milkwatch/line1/result"]
    assert (vat["id"], vat["time"], vat["quality"]) == ("7", "2027-01-02T10:00:00.250Z", "good")
    assert vat["values"]["fat"] == pytest.approx(5)
    assert (line["quality"], "q" in line["reasons"], len(line["bands"]) > 0) == ("uncertain", True, True)


def test_two_daemons_split_a_plant_and_one_outlasts_the_other(
    mosquitto, collector, model_file, tmp_path, request
):
    plant, halls = {"hall1": ["a", "b"], "hall2": ["c", "d"]}, {}
    for node, lines in plant.items():
        halls[node] = Daemon(tmp_path / node, mosquitto.url, model_file, lines=lines, node=node)
        request.addfinalizer(halls[node].kill)
        halls[node].start()

    def send(ids):
        for number, line in product(ids, "abcd"):
            collector.send({"id": number, "values": spectrum(4)}, f"milkwatch/{line}/spectrum")

    send(range(25))
    collector.results(100)
    halls["hall2"].kill()
    send(range(25, 50))
    assert {result["instrument"] for result in collector.results(150)[100:]} == {"a", "b"}
    halls["hall2"].start()
    results = collector.results(200)
    for line in "abcd":
        assert [int(each["id"]) for each in results if each["instrument"] == line] == list(range(50))
    assert halls["hall1"].metric("milkwatch_readings_total") == 100


def test_two_daemons_with_one_node_say_so(daemon, mosquitto, model_file, tmp_path, request):
    request.addfinalizer(Daemon(tmp_path / "rival", mosquitto.url, model_file).launch().kill)
    daemon.wait_for_log("does another daemon connect as milkwatch-test?")


def test_metrics_follow_the_readings_and_pass_promtool(daemon, collector, model):
    assert daemon.metric("milkwatch_last_reading_timestamp_seconds", instrument="line1") == 0
    collector.send({"seq": 1, "values": spectrum(5)})
    collector.send({"seq": 5, "values": spectrum(10)})
    collector.send(b"?")
    daemon.wait_for_metric("milkwatch_processing_seconds_count", 3)
    daemon.wait_for_metric("milkwatch_outbox_messages", 0)
    for quality in ("good", "uncertain", "bad"):
        assert daemon.metric("milkwatch_readings_total", instrument="line1", quality=quality) == 1
    assert daemon.metric("milkwatch_value", target="fat") == pytest.approx(5)
    assert daemon.metric("milkwatch_t2_ratio") == pytest.approx(36 / T2_LIMIT)
    assert daemon.metric("milkwatch_q_ratio") == pytest.approx(0)
    assert daemon.metric("milkwatch_missed_readings_total") == 3
    assert daemon.metric("milkwatch_broker_connected") == 1
    assert daemon.metric("milkwatch_model_info", model=model.id) == 1
    assert daemon.metric("milkwatch_last_reading_timestamp_seconds") > 0
    subprocess.run([need("promtool"), "check", "metrics"], input=daemon.scrape(), text=True, check=True)


def test_the_will_says_offline_after_a_crash(collector, daemon, make_collector, mosquitto):
    daemon.kill()
    wait_until(lambda: states(collector) == ["online", "offline"], "the will")
    latecomer = make_collector(mosquitto.port)
    wait_until(lambda: states(latecomer) == ["offline"], "the retained status")


def test_systemd_hears_ready_watchdog_and_stopping_with_the_broker_down(
    make_daemon, make_broker, model_file, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("notify")
        systemd.settimeout(PATIENCE)
        daemon = make_daemon(make_broker().url, model_file)
        daemon.env = {"NOTIFY_SOCKET": "notify", "WATCHDOG_USEC": "100000"}
        daemon.launch()
        assert [systemd.recv(100) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        assert daemon.stop(signal.SIGINT) == 0
        wait_until(lambda: systemd.recv(100) == b"STOPPING=1", "the notice of stopping")


def test_the_daemon_imports_nothing_of_the_lab_side_or_of_what_is_not_in_use():
    code = "import sys, milkwatch_edge.daemon.loop, milkwatch_edge.web.server; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "onnxruntime" in modules
    assert not modules & {"milkwatch", "scipy", "sklearn", "pandas", "onnx", "jinja2", "google.protobuf"}
