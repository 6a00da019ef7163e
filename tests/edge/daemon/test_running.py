"""A line's day, through the real daemon and Mosquitto."""

import shutil
import subprocess
import time
from datetime import datetime

import pytest
from paho.mqtt import subscribe
from paho.mqtt.client import MQTTv5

from milkwatch import read_spectra
from milkwatch_edge.cli import main
from tests.rig.processes import wait_until
from tests.rig.tiny_model import scan, spectrum
from tests.rig.tools import need

STATE, REFERENCE = "milkwatch/line1/state", "milkwatch/line1/reference"
PRODUCTS = "products = { whole = {}, skim = {} }"


def test_states_and_lab_results_apply_in_order_in_a_backlog(
    make_daemon, mosquitto, collector, make_collector, model_file
):
    collector.send({"product": "whole"}, STATE, retain=True).wait_for_publish()
    daemon = make_daemon(mosquitto.url, model_file, instrument=PRODUCTS).start()
    collector.send(scan())
    collector.results(1)
    daemon.stop()
    scada, start = make_collector(mosquitto.port, "milkwatch/+/current"), time.time() - 3600
    for second, state in enumerate([{"mode": "cleaning"}, {"mode": "production"}, {"product": "skim"}]):
        collector.send(state, STATE)
        collector.send({"id": second, "time": start + 60 * second, "values": scan()})
    collector.send({"id": 2, "values": {"fat": 3.9}}, REFERENCE).wait_for_publish()
    daemon.start().wait_for_metric("milkwatch_references_total", 1, outcome="matched")
    wait_until(lambda: "late" in [each["reasons"] for each in scada.messages("/current")], "a late value")
    this_run = scada.messages("/current")[1:]  # the first may be retained from the run before
    assert all((each["quality"], each["fat"]) == ("bad", None) for each in this_run)
    collector.send(scan())  # by now the broker has repeated the stale retained product
    assert [(result["product"], result["reasons"]) for result in collector.results(5)] == [
        ("whole", []),
        ("whole", ["cleaning"]),
        ("whole", ["settling"]),
        ("skim", []),
        ("skim", []),
    ]
    table = daemon.config.with_name("table.csv")
    assert main(["export", str(daemon.config), "--out", str(table)]) == 0
    assert list(read_spectra(table).columns["fat"]) == ["3.9"]
    subprocess.run([need("promtool"), "check", "metrics"], input=daemon.scrape(), text=True, check=True)


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_current_beats_once_a_second_is_retained_and_turns_bad_in_silence(
    make_daemon, mosquitto, make_collector, model_file, protocol
):
    scada = make_collector(mosquitto.port, "milkwatch/+/current")
    settings = {"mqtt": f'protocol = "{protocol}"', "instrument": "silent_seconds = 1.5"}
    daemon = make_daemon(mosquitto.url, model_file, **settings).start()

    def latest_is(**tags):
        return any(tags.items() <= message.items() for message in scada.messages("/current")[-1:])

    def flowing():
        scada.send(spectrum(4 + time.time() % 1 / 1000))
        return latest_is(quality="good")

    wait_until(flowing, "a good value")
    wait_until(lambda: latest_is(quality="bad", reasons="silent", fat=None), "silence")
    assert daemon.metric("milkwatch_alarm", alarm="silent") == 1
    shown = scada.messages("/current")
    assert [message["heartbeat"] for message in shown] == list(range(1, len(shown) + 1))
    first, last = (datetime.fromisoformat(shown[end]["expires"]).timestamp() for end in (0, -1))
    assert last - first > 0.95 * (len(shown) - 1)

    late = subscribe.simple(
        "milkwatch/line1/current", hostname=mosquitto.host, port=mosquitto.port, protocol=MQTTv5
    )
    assert late.retain
    assert (0 < getattr(late.properties, "MessageExpiryInterval", 0) <= 10) == (protocol == "5")


def test_reloads_under_load_lose_no_reading_and_a_refused_one_changes_nothing(
    make_daemon, mosquitto, collector, make_model, tmp_path, capsys
):
    live = tmp_path / "live.onnx"
    shutil.copy(make_model("m0"), live)
    daemon, sent = make_daemon(mosquitto.url, live).start(), 0
    for name, first, outcome, count in [
        ("m1", {}, "taken", 1),
        ("m2", {"name": "urea"}, "refused", 1),
        ("m3", {}, "taken", 2),
    ]:
        shutil.copy(make_model(name, first), live)
        for number in range(sent, sent + 200):
            collector.send({"id": number, "time": time.time(), "values": spectrum(4 + number / 1000)})
            if number == sent + 100:
                daemon.reload(count, outcome)
        results = collector.results(sent := sent + 200)
        assert results[-1]["model"][:2] == ("m1" if outcome == "refused" else name)
        daemon.wait_for_metric("milkwatch_reload_refused", outcome == "refused")
    assert [(r["id"], r["quality"]) for r in results] == [(str(number), "good") for number in range(sent)]
    assert main(["audit", str(daemon.config)]) == 0
    kinds = [line.split("\t")[2] for line in capsys.readouterr().out.splitlines()]
    assert kinds == ["model", "model", "reload refused", "model"]


def test_an_instrument_added_by_a_reload_learns_the_state_that_it_shares(daemon, collector, model_file):
    collector.send({"mode": "cleaning"}, STATE, retain=True)
    daemon.wait_for_metric("milkwatch_mode", 1, mode="cleaning")
    with daemon.config.open("a") as config:
        config.write(f'[[instruments]]\nname = "b"\nmodel = "{model_file}"\ntopics.state = "{STATE}"')
    daemon.reload(1)
    daemon.wait_for_metric("milkwatch_mode", 2, mode="cleaning")
    collector.send(scan(), "milkwatch/b/spectrum")
    assert collector.results(1)[0]["reasons"] == ["cleaning"]
