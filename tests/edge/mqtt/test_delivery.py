"""The rules of delivery, case by case. tests/test_faults.py counts what is lost under faults at random moments."""

import json
import os
import re
import resource
import signal
import socket
import sys
from urllib.error import HTTPError

import pytest

from tests.rig.broker import SHIPPED
from tests.rig.processes import PATIENCE, wait_until
from tests.rig.tiny_model import scan
from tests.rig.tools import need

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's process controls")


def send_numbered(collector, numbers, **where):
    """Returns once the broker has them all."""
    sent = [collector.send({"id": number, "values": scan()}, **where) for number in numbers]
    wait_until(sent[-1].is_published, "the broker to take the spectra")


def ids(results):
    return [int(result["id"]) for result in results]


def under_strace(daemon, *options):
    """With -D the daemon stays our own child, and strace ends with it."""
    trace = daemon.config.with_name("trace")
    daemon.command = [need("strace"), "-D", "-o", str(trace), *options, *daemon.command]
    return trace


@linux_only
def test_the_store_is_synced_before_the_acknowledgement_and_nothing_else_is_contacted(
    make_daemon, mosquitto, collector, model_file
):
    daemon = make_daemon(mosquitto.url, model_file)
    trace = under_strace(daemon, "-f", "-y", "-s", "5000", "-e", "trace=%network,pwrite64,fsync,fdatasync")
    daemon.start()
    for number in range(3):
        collector.send({"id": f"reading{number}", "values": scan()})
        collector.results(number + 1)
    daemon.stop()
    wait_until(
        lambda: re.search(rf"^{daemon.pid} +\+\+\+ exited", trace.read_text(), re.M), "the whole trace"
    )
    calls = trace.read_text().splitlines()

    def first(pattern, after=0):
        return next(line for line in range(after, len(calls)) if re.search(pattern, calls[line]))

    for number in range(3):
        arrived = first(rf"recvfrom.*reading{number}")
        written = first(rf"pwrite64\(.*db-wal>.*reading{number}", arrived)
        synced = first(r"f(data)?sync\(.*db-wal>", written)
        puback = first(r'sendto\(.*, "@\\(2|002)', arrived)
        assert synced < puback < first(rf"sendto.*reading{number}")
    assert any("TCP_NODELAY, [1]" in call for call in calls)
    contacts = [call for call in calls if re.search(r" (connect|sendto|sendm?msg)\(.*AF_INET", call)]
    assert contacts
    assert all(f"htons({mosquitto.port})" in call for call in contacts)


@linux_only
def test_a_reading_stored_but_not_acknowledged_keeps_its_uid(daemon, collector, mosquitto):
    """The broker is frozen and then killed, so the acknowledgement never reaches it."""
    os.kill(daemon.pid, signal.SIGSTOP)
    send_numbered(collector, [0])
    os.kill(mosquitto.pid, signal.SIGUSR1)  # saves its sessions
    wait_until((mosquitto.folder / "mosquitto.db").exists, "the broker to save")
    os.kill(mosquitto.pid, signal.SIGSTOP)
    os.kill(daemon.pid, signal.SIGCONT)
    daemon.wait_for_metric("milkwatch_outbox_messages", 1)
    daemon.kill()
    mosquitto.kill()
    mosquitto.start()
    daemon.start().wait_for_metric("milkwatch_skipped_messages_total", 1, reason="redelivered")
    collector.send({"id": 1, "values": scan()})
    assert ids(collector.results(2)) == [0, 1]


def test_the_same_id_and_payload_sent_again_is_a_new_reading(daemon, collector):
    send_numbered(collector, [1, 1])
    collector.results(2)
    daemon.kill()
    send_numbered(collector, [1, 1])
    daemon.start()
    assert ids(collector.results(4)) == [1] * 4


def test_it_starts_with_the_broker_down_and_reports_a_lost_session(
    make_daemon, make_broker, make_collector, model_file
):
    broker = make_broker()
    daemon = make_daemon(broker.url, model_file).launch()
    daemon.wait_for_log("no connection to the broker")
    assert daemon.metric("milkwatch_broker_connected") == 0
    broker.start()
    daemon.wait_for_log("subscribed to")
    assert daemon.metric("milkwatch_lost_sessions_total") == 0
    broker.kill()
    broker.start()
    daemon.wait_for_log("subscribed to", count=2)
    assert daemon.metric("milkwatch_lost_sessions_total") == 1
    collector = make_collector(broker.port)
    send_numbered(collector, [1])
    assert collector.results(1)[0]["quality"] == "good"


def test_only_an_untimed_spectrum_that_waited_is_late(daemon, collector):
    daemon.stop()
    send_numbered(collector, range(600), qos=2)  # several batches, and a QoS that the daemon must not take up
    collector.send({"time": 1798884000, "values": scan()}, qos=2).wait_for_publish()
    daemon.start()
    send_numbered(collector, [0])
    assert [(r["quality"], r["reasons"]) for r in collector.results(602)] == [
        *[("uncertain", ["late"])] * 600,
        *[("good", [])] * 2,
    ]


@pytest.mark.parametrize(("qos", "reasons"), [(1, ["cleaning"]), (0, ["state"])])
def test_a_backlog_is_not_good_after_a_state_that_the_broker_did_not_queue(daemon, collector, qos, reasons):
    state = "milkwatch/line1/state"
    collector.send({"mode": "production"}, state, qos=qos, retain=True)
    send_numbered(collector, [0])
    collector.results(1)
    daemon.stop()
    collector.send({"mode": "cleaning"}, state, qos=qos, retain=True)
    collector.send({"time": 1798884000, "values": scan()}).wait_for_publish()
    daemon.start().wait_for_metric("milkwatch_mode", 1, mode="cleaning")
    assert collector.results(2)[1]["reasons"] == reasons


def test_a_state_topic_that_was_left_and_taken_again_is_read_anew(daemon, collector):
    state = "milkwatch/line1/state"
    collector.send({"mode": "idle"}, state, retain=True)
    daemon.wait_for_metric("milkwatch_mode", 1, mode="idle")
    original = daemon.config.read_text()
    daemon.config.write_text(original + 'topics.state = "elsewhere"')
    daemon.reload(1)
    collector.send({"mode": "cleaning"}, state, retain=True)
    daemon.wait_for_log("unsubscribing")
    daemon.config.write_text(original)
    daemon.reload(2)
    daemon.wait_for_metric("milkwatch_mode", 1, mode="cleaning")


def test_a_retained_spectrum_is_answered_once(daemon, collector):
    send_numbered(collector, [0], retain=True)
    collector.results(1)
    daemon.stop()
    daemon.start()
    send_numbered(collector, [1])
    assert ids(collector.results(2)) == [0, 1]
    assert daemon.metric("milkwatch_skipped_messages_total", reason="retained") == 1


def test_qos_0_is_answered_and_reported_once(daemon, collector):
    send_numbered(collector, range(3), qos=0)
    assert ids(collector.results(3)) == [0, 1, 2]
    assert daemon.metric("milkwatch_qos0_readings_total") == 3
    assert daemon.log.count("QoS 0") == 1


def test_a_topic_taken_out_of_the_config_is_unsubscribed(
    daemon, collector, make_daemon, mosquitto, model_file
):
    daemon.stop()
    daemon = make_daemon(mosquitto.url, model_file, instrument='topics.spectrum = "new"').start()
    for number in range(3):
        send_numbered(collector, [99])
        send_numbered(collector, [number], topic="new")
        assert ids(collector.results(number + 1))[-1] == number
    assert daemon.metric("milkwatch_skipped_messages_total", reason="unknown_topic") in (1, 2)


@linux_only
def test_a_store_that_cannot_be_written_holds_readings_back_until_it_can(daemon, collector):
    limit = resource.RLIMIT_FSIZE
    usual = resource.prlimit(daemon.pid, limit)
    resource.prlimit(daemon.pid, limit, (4096, usual[1]))  # room for the log, but not for the store
    send_numbered(collector, range(400))
    daemon.wait_for_metric("milkwatch_store_failing", 1)
    assert not collector.messages("/result")
    with pytest.raises(HTTPError, match="503") as raised:
        daemon.scrape("/health")
    raised.value.close()
    resource.prlimit(daemon.pid, limit, usual)
    results = collector.results(400)
    assert ids(results) == list(range(400))
    assert results[-1]["reasons"] == ["late"]
    assert "cannot write to the store" in daemon.log


class TestWithAnAcl:
    @pytest.fixture
    def allow(self, tmp_path):
        def allow(*rules):
            everyone = "topic readwrite milkwatch/#\n"
            (tmp_path / "acl").write_text(everyone + "user edge\n" + "".join(f"topic {r}\n" for r in rules))

        return allow

    @pytest.fixture
    def mosquitto(self, make_broker, allow, tmp_path):
        allow("read milkwatch/+/spectrum", "write milkwatch/edge/#", "write milkwatch/line2/result")
        return make_broker(f"allow_anonymous true\nacl_file {tmp_path / 'acl'}").start()

    @pytest.fixture
    def daemon(self, make_daemon, mosquitto, model_file):
        second = f'[[instruments]]\nname = "line2"\nmodel = "{model_file}"'
        return make_daemon(mosquitto.url, model_file, mqtt='username = "edge"', instrument=second).start()

    def test_refused_results_are_kept_in_order_and_block_no_other_instrument(
        self, daemon, collector, mosquitto, allow
    ):
        send_numbered(collector, range(1, 101))
        send_numbered(collector, [0], topic="milkwatch/line2/spectrum")
        assert ids(collector.results(1)) == [0]
        daemon.wait_for_metric("milkwatch_outbox_messages", 100)
        assert "milkwatch/line1/result" in daemon.log
        allow("readwrite milkwatch/#")
        os.kill(mosquitto.pid, signal.SIGHUP)
        assert ids(collector.results(101)) == list(range(101))

    def test_the_backlog_ends_even_if_the_status_cannot_be_read_back(self, daemon, collector):
        daemon.stop()
        send_numbered(collector, [0], topic="milkwatch/line2/spectrum")
        daemon.start()
        assert collector.results(1)[0]["reasons"] == ["late"]

        def next_is_good():
            count = len(collector.results(0))
            send_numbered(collector, [1], topic="milkwatch/line2/spectrum")
            return collector.results(count + 1)[-1]["quality"] == "good"

        wait_until(next_is_good, "a good result")

    def test_a_subscription_that_delivers_nothing_shows_as_no_data(self, daemon, collector):
        collector.send(bytes(128), "milkwatch/line1/spectrum/f32")  # granted, though not readable
        send_numbered(collector, [0], topic="milkwatch/line2/spectrum")
        collector.results(1)
        assert daemon.metric("milkwatch_last_reading_timestamp_seconds", instrument="line1") == 0


def test_a_result_too_large_for_the_broker_blocks_nothing(
    make_daemon, make_broker, make_collector, model_file
):
    broker = make_broker("allow_anonymous true\nmax_packet_size 560").start()
    daemon, collector = make_daemon(broker.url, model_file).start(), make_collector(broker.port)
    for label in ("x" * 256, "short"):
        collector.send(json.dumps({"id": label}).encode())
    assert collector.results(1)[0]["id"] == "short"
    daemon.wait_for_metric("milkwatch_outbox_messages", 1)
    assert "packet size" in daemon.log
    assert "no connection" not in daemon.log


def test_what_the_broker_drops_is_reported_once(make_daemon, make_broker, make_collector, model_file):
    broker = make_broker("allow_anonymous true", "max_queued_messages 30\nsys_interval 1").start()
    daemon, collector = make_daemon(broker.url, model_file).start(), make_collector(broker.port, "nothing")

    def overflow():
        daemon.stop()
        send_numbered(collector, range(50))
        daemon.start()
        wait_until(lambda: daemon.metric("milkwatch_broker_drops_total") >= 20, "the broker's count")
        # The daemon's own status shares the queue.
        assert 28 <= daemon.metric("milkwatch_readings_total") <= 30
        assert daemon.metric("milkwatch_broker_drops_total") < 25
        assert daemon.metric("milkwatch_skipped_messages_total") == 0
        assert "the broker has dropped messages" in daemon.log

    overflow()
    overflow()


def test_the_session_expires_after_30_days_under_either_protocol(make_daemon, model_file):
    with socket.create_server(("127.0.0.1", 0)) as broker:
        broker.settimeout(PATIENCE)
        make_daemon(f"mqtt://127.0.0.1:{broker.getsockname()[1]}", model_file).launch()
        with broker.accept()[0] as connection:
            session_expiry_interval = b"\x11" + (30 * 86400).to_bytes(4)
            assert session_expiry_interval in connection.recv(1000)
    assert "\npersistent_client_expiration 30d\n" in SHIPPED
