"""The shipped unit and configs, checked by the programs that read them."""

import json
import re
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
import yaml

from milkwatch.cli.main import main as lab
from milkwatch_edge.cli import main
from milkwatch_edge.config import load_config
from milkwatch_edge.formats.cells import write_rows
from tests.rig.certificates import self_signed
from tests.rig.processes import free_port
from tests.rig.tiny_model import AXIS, spectrum
from tests.rig.tools import need


@pytest.fixture
def deploy(pytestconfig):
    return pytestconfig.rootpath / "deploy"


@pytest.fixture
def services(deploy):
    return yaml.safe_load((deploy / "compose.yaml").read_text())["services"]


def test_the_unit_is_valid_and_its_exposure_at_most_2(pytestconfig, tmp_path):
    unit = tmp_path / "milkwatch-edge.service"
    text = (pytestconfig.rootpath / "systemd" / unit.name).read_text()
    unit.write_text(text.replace("/opt/milkwatch/bin/milkwatch-edge", sys.executable))
    for check in (["verify", "--recursive-errors=no"], ["security", "--offline=true", "--threshold=20"]):
        subprocess.run([need("systemd-analyze"), *check, unit], check=True)


def test_the_example_config_passes_check_and_its_commented_keys_exist(deploy, tmp_path, model_file, capsys):
    config = tmp_path / "edge.toml"
    text = (deploy / "edge.toml").read_text()
    config.write_text(text)
    shutil.copy(model_file, tmp_path / "milk.onnx")
    assert main(["check", str(config)]) == 0
    assert "line1: tiny@" in capsys.readouterr().out
    config.write_text(re.sub(r"^# (?=\w+ = |\[\[)", "", text, flags=re.M).replace('"mqtt:', '"mqtts:'))
    assert [each.name for each in load_config(config).instruments] == ["line1", "intake"]


def test_the_broker_config_queues_far_more_than_the_default(
    deploy, make_broker, make_daemon, make_collector, model_file
):
    text = (deploy / "mosquitto.conf").read_text()
    broker = make_broker(text.replace("listener 1883 127.0.0.1", ""), "").start()
    daemon, collector = make_daemon(broker.url, model_file).start(), make_collector(broker.port)
    daemon.stop()
    [collector.send(spectrum()) for _ in range(2500)][-1].wait_for_publish()
    daemon.start()
    assert len(collector.results(2500)) == 2500


def test_the_uncommented_broker_config_serves_each_login_its_own_topics(
    deploy, tmp_path, make_broker, make_daemon, model_file
):
    need("openssl")
    shutil.copy(self_signed(tmp_path, "broker"), tmp_path / "plant-ca.pem")
    shutil.copy(deploy / "mosquitto.acl", tmp_path / "acl")
    (tmp_path / "passwords").write_text("milkwatch:secret\nline1:secret\nscada:secret\n")
    subprocess.run([need("mosquitto_passwd"), "-U", tmp_path / "passwords"], check=True)
    text, port = re.sub(r"^#(?=[a-z])", "", (deploy / "mosquitto.conf").read_text(), flags=re.M), free_port()
    text = text.replace("listener 1883 127.0.0.1", "").replace("listener 8883", f"listener {port} 127.0.0.1")
    broker = make_broker(re.sub(r"/etc/mosquitto(/certs)?", str(tmp_path), text), "").start()
    (tmp_path / "secret").write_text("secret")
    daemon = make_daemon(broker.url, model_file, mqtt='username = "milkwatch"\npassword_file = "../secret"')
    daemon.start()
    with (tmp_path / "new.csv").open("w") as file:
        write_rows([AXIS.tolist(), spectrum()], file)

    def replay(*login):
        tls = f"--broker=mqtts://127.0.0.1:{port}", f"--ca-file={tmp_path / 'plant-ca.pem'}"
        return lab(["replay", str(tmp_path / "new.csv"), "--instrument=line1", *tls, *login])

    password = f"--password-file={tmp_path / 'secret'}"
    assert replay() != 0
    assert replay("--username=scada", password) != 0
    assert replay("--username=line1", password) == 0
    daemon.wait_for_metric("milkwatch_readings_total", 1, quality="good")
    daemon.stop()
    assert "with 0 results in the outbox" in daemon.log


def test_compose_publishes_on_loopback_keeps_state_and_has_no_default_password(deploy, services):
    for service in services.values():
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])
        *files, state = service["volumes"]
        assert re.match(r"\w+:/", state)
        assert all(each.endswith(":ro") and (deploy / each.split(":")[0]).exists() for each in files)
    assert re.fullmatch(r"\${\w+:\?.+}", services["grafana"]["environment"]["GF_SECURITY_ADMIN_PASSWORD"])


def test_the_containers_agree_on_addresses_and_folders(deploy, services):
    def inside(name):
        return f"{name}:{services[name]['ports'][0].rpartition(':')[2]}"

    config = load_config(deploy / "container/edge/edge.toml")
    assert str(config.mqtt.url) == inside("mosquitto")
    assert f"\nlistener {config.mqtt.url.port}\n" in (deploy / "container/mosquitto.conf").read_text()
    assert f"edge:{config.state_dir}" in services["edge"]["volumes"]
    assert f"edge:{config.metrics.listen.port}" == inside("edge")
    assert f'"{inside("edge")}"' in (deploy / "prometheus/prometheus.yml").read_text()
    assert (
        f"//{inside('prometheus')}\n"
        in (deploy / "grafana/provisioning/datasources/milkwatch.yml").read_text()
    )


def test_the_containers_broker_config_takes_in_the_shipped_one(deploy, tmp_path, make_broker, make_collector):
    (included := tmp_path / "conf.d").mkdir()
    shipped = (deploy / "mosquitto.conf").read_text()
    (included / "milkwatch.conf").write_text(shipped.replace("listener 1883 ", f"listener {free_port()} "))
    text = (
        (deploy / "container/mosquitto.conf").read_text().replace("/mosquitto/config/conf.d", str(included))
    )
    broker = make_broker("", re.sub(r"^(listener|persistence_location) .*", "", text, flags=re.M)).start()
    collector = make_collector(broker.port, "heard")  # anonymous, which only the shipped file allows
    collector.send({"uid": "a"}, "heard")
    assert collector.results(1, "heard") == [{"uid": "a"}]


def test_the_images_health_check_passes_only_while_the_daemon_can_work(deploy, daemon, mosquitto):
    dockerfile = (deploy / "Dockerfile").read_text().replace("\\\n", "")
    _, *arguments = json.loads(re.search(r"^HEALTHCHECK .* CMD (.+)", dockerfile, flags=re.M)[1])
    port = str(urlsplit(daemon.metrics_url).port)
    command = [sys.executable, *(each.replace("9464", port) for each in arguments)]
    assert subprocess.run(command).returncode == 0
    mosquitto.stop()
    daemon.wait_for_metric("milkwatch_broker_connected", 0)
    assert subprocess.run(command).returncode == 1
