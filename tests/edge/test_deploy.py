"""The shipped unit and configs, checked by the programs that read them."""

import re
import shutil
import subprocess
import sys

from milkwatch_edge.cli import main
from milkwatch_edge.config import load_config
from tests.rig.tiny_model import spectrum
from tests.rig.tools import need


def test_the_unit_is_valid_and_its_exposure_at_most_2(pytestconfig, tmp_path):
    unit = tmp_path / "milkwatch-edge.service"
    text = (pytestconfig.rootpath / "systemd" / unit.name).read_text()
    unit.write_text(text.replace("/opt/milkwatch/bin/milkwatch-edge", sys.executable))
    for check in (["verify", "--recursive-errors=no"], ["security", "--offline=true", "--threshold=20"]):
        subprocess.run([need("systemd-analyze"), *check, unit], check=True)


def test_the_example_config_passes_check_and_its_commented_keys_exist(
    pytestconfig, tmp_path, model_file, capsys
):
    config = tmp_path / "edge.toml"
    text = (pytestconfig.rootpath / "deploy/edge.toml").read_text()
    config.write_text(text)
    shutil.copy(model_file, tmp_path / "milk.onnx")
    assert main(["check", str(config)]) == 0
    assert "line1: tiny@" in capsys.readouterr().out
    config.write_text(re.sub(r"^# (?=\w+ = |\[\[)", "", text, flags=re.M).replace('"mqtt:', '"mqtts:'))
    assert [each.name for each in load_config(config).instruments] == ["line1", "intake"]


def test_the_broker_config_queues_far_more_than_the_default(
    pytestconfig, make_broker, make_daemon, make_collector, model_file
):
    text = (pytestconfig.rootpath / "deploy/mosquitto.conf").read_text()
    broker = make_broker(text.replace("listener 1883 127.0.0.1", ""), "").start()
    daemon, collector = make_daemon(broker.url, model_file).start(), make_collector(broker.port)
    daemon.stop()
    [collector.send(spectrum()) for _ in range(2500)][-1].wait_for_publish()
    daemon.start()
    assert len(collector.results(2500)) == 2500
