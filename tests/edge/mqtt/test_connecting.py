"""Passwords, TLS, brokers that refuse, and the things a daemon must have to itself."""

import json
import os
import resource
import socket
import subprocess
from contextlib import closing
from functools import partial
from urllib.error import HTTPError

import pytest

from milkwatch_edge.config import Config, MqttConfig
from milkwatch_edge.daemon.loop import node_name
from milkwatch_edge.mqtt.connection import ConnAck, Connection
from milkwatch_edge.mqtt.credentials import Credentials
from milkwatch_edge.store.store import Store
from tests.rig.broker import RefusingBroker
from tests.rig.certificates import home_made, self_signed
from tests.rig.processes import PATIENCE, free_port, wait_until
from tests.rig.tiny_model import scan
from tests.rig.tools import need

PASSWORD = "s3cret words"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    need("openssl")
    folder = tmp_path_factory.mktemp("tls")
    for name, subject in (("broker", "IP:127.0.0.1"), ("client", "DNS:edge"), ("other", "DNS:other.invalid")):
        self_signed(folder, name, subject)
    return folder


@pytest.mark.parametrize(
    ("shown", "trusted", "works"),
    [("broker", "broker", True), ("broker", "other", False), ("other", "other", False)],
)
def test_tls_verifies_the_authority_and_the_name(
    make_broker, make_daemon, make_collector, model_file, certificates, shown, trusted, works
):
    port, at = free_port(), certificates
    broker = make_broker(
        f"allow_anonymous true\nlistener {port} 127.0.0.1\nrequire_certificate true\ncafile {at}/client.pem\n"
        f"certfile {at}/{shown}.pem\nkeyfile {at}/{shown}.key"
    ).start()
    keys = f'ca_file = "{at}/{trusted}.pem"\ncert_file = "{at}/client.pem"\nkey_file = "{at}/client.key"'
    daemon = make_daemon(f"mqtts://127.0.0.1:{port}", model_file, mqtt=keys).launch()
    daemon.wait_for_log("subscribed to" if works else "certificate verify failed")
    if works:
        collector = make_collector(broker.port)
        for _ in range(600):
            collector.send(scan())
        assert {result["quality"] for result in collector.results(600)} == {"good"}


@pytest.mark.parametrize(
    ("host", "trusted", "outcome"),
    [
        ("localhost", "plant", "subscribed to"),
        ("other.invalid", "plant", "Hostname mismatch"),
        ("localhost", "stranger", "unable to get local issuer"),
    ],
)
def test_a_home_made_authority_is_trusted_and_still_verified(
    make_broker, make_daemon, model_file, tmp_path, host, trusted, outcome
):
    need("openssl")
    home_made(tmp_path, "plant", "broker", host)
    home_made(tmp_path, "stranger", "unused", host)
    port, at = free_port(), tmp_path
    make_broker(
        f"allow_anonymous true\nlistener {port} 127.0.0.1\ncertfile {at}/broker.pem\nkeyfile {at}/broker.key"
    ).start()
    daemon = make_daemon(f"mqtts://localhost:{port}", model_file, mqtt=f'ca_file = "{at}/{trusted}.pem"')
    daemon.launch().wait_for_log(outcome)


@pytest.mark.parametrize(
    ("key", "outcome"),
    [
        ('password_file = "../secret"', "subscribed to"),
        ('password_env = "RIGHT"', "subscribed to"),
        ('password_credential = "secret"', "subscribed to"),
        ('password_env = "WRONG"', "refused the connection"),
    ],
)
def test_a_password_is_used_and_never_logged(make_broker, make_daemon, model_file, tmp_path, key, outcome):
    subprocess.run([need("mosquitto_passwd"), "-b", "-c", tmp_path / "users", "edge", PASSWORD], check=True)
    (tmp_path / "secret").write_bytes(PASSWORD.encode() + b"\r\n")
    broker = make_broker(f"password_file {tmp_path / 'users'}").start()
    daemon = make_daemon(broker.url, model_file, mqtt=f'username = "edge"\n{key}')
    daemon.env = {"RIGHT": PASSWORD, "WRONG": PASSWORD + "!", "CREDENTIALS_DIRECTORY": str(tmp_path)}
    daemon.launch().wait_for_log(outcome)
    assert PASSWORD not in daemon.log


@pytest.mark.parametrize("answer", [b"\x20\x02\x00\x01", b""], ids=["refuses", "hangs up"])
def test_a_broker_without_mqtt_5_gives_a_line_that_names_the_key(make_daemon, model_file, answer):
    with socket.create_server(("127.0.0.1", 0)) as old_broker:
        old_broker.settimeout(PATIENCE)
        daemon = make_daemon(f"mqtt://127.0.0.1:{old_broker.getsockname()[1]}", model_file).launch()
        with old_broker.accept()[0] as connection:
            connection.recv(1000)
            connection.sendall(answer)
        daemon.wait_for_log('protocol = "3.1.1"')


def test_the_default_node_name_is_kept_and_differs_between_daemons(tmp_path, monkeypatch):

    def name(folder):
        instruments = [{"name": "a", "model": "m"}]
        config = Config(
            state_dir=tmp_path / folder, mqtt={"url": "mqtt://127.0.0.1"}, instruments=instruments
        )
        with closing(Store(config.state_dir)) as store:
            return node_name(config, store)

    first = name("one")
    assert name("two") != first
    monkeypatch.setattr(socket, "gethostname", lambda: "renamed")
    assert name("one") == first


def test_a_descriptor_above_1023_works(mosquitto, request):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
    for _ in range(1024):
        request.addfinalizer(partial(os.close, os.open(os.devnull, os.O_RDONLY)))
    connection = Connection(MqttConfig(url=mosquitto.url), Credentials(None, None), "high")
    request.addfinalizer(connection.drop)
    connection.flush()
    assert wait_until(lambda: connection.wait(0.1), "an answer") == [ConnAck(False)]


@pytest.mark.parametrize(("refused", "healthy"), [("milkwatch/", False), ("/b/", False), ("/f32", True)])
def test_health_fails_if_no_spectrum_of_an_instrument_can_arrive(make_daemon, model_file, refused, healthy):
    with RefusingBroker(refused) as broker:
        daemon = make_daemon(broker.url, model_file, mqtt='protocol = "3.1.1"', lines=("a", "b")).start()
        if healthy:
            assert json.loads(daemon.scrape("/health"))["healthy"]
        else:
            with pytest.raises(HTTPError, match="503") as raised:
                daemon.scrape("/health")
            with raised.value as answer:
                assert json.load(answer)["subscribed"] is False


@pytest.mark.parametrize("hangs_up", [False, True])
def test_a_broker_that_refuses_its_count_of_drops_is_asked_once(make_daemon, model_file, hangs_up):
    with RefusingBroker("$SYS", hangs_up) as broker:
        daemon = make_daemon(broker.url, model_file, mqtt='protocol = "3.1.1"').start()
        daemon.wait_for_log("subscribed to", count=2 if hangs_up else 1)
        wait_until(lambda: broker.refusals, "a refusal")
        daemon.reload(1)
        assert daemon.metric("milkwatch_refused_subscriptions") == 0
        assert json.loads(daemon.scrape("/health"))["healthy"]
        daemon.stop()
    assert broker.refusals == [("$SYS/broker/publish/messages/dropped", 0)]
    assert "ERROR" not in daemon.log
